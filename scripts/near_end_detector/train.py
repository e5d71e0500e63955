"""Trains the near-end detector on the output of `scenes`, and writes it as ONNX. It needs jax and optax.

One GRU runs on every band with shared weights, so it learns how residual echo behaves and cannot memorise a
voice. Its outputs are pooled over bands into a second GRU, which gives the probabilities.
"""

import argparse
import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

from roomside.audio.aec.near_end_detector import LOOKAHEAD_BLOCKS, MODEL_PATH
from roomside.audio.aec.near_end_features import FEATURE_COUNT
from roomside.audio.aec.residual_echo_estimator import BAND_COUNT
from scripts.near_end_detector.export import export_model

BAND_UNITS, POOL_UNITS, GLOBAL_UNITS = 20, 20, 32
BATCH_SIZE = 8
CHUNK_BLOCKS = 112
"""Backpropagation through time is truncated here, and the state carries on."""
ONSET_BLOCKS = 20
NEGATIVE_WEIGHT = 4.0
THRESHOLDS = (0.8, 0.9, 0.95, 0.98, 0.995)
VALIDATION_INTERVAL = 16
"""One scene in this many is held out."""


def create_parameters(rng):
    def create_dense(input_count, output_count, gain=1):
        weights = gain * rng.standard_normal((input_count, output_count)) / np.sqrt(input_count)
        return {"weights": weights.astype(np.float32), "bias": np.zeros(output_count, np.float32)}

    def create_gru(input_count, unit_count):
        layers = {"input": create_dense(input_count, 3 * unit_count)}
        # The update gates start with time constants from one block to a few seconds.
        layers["input"]["bias"][:unit_count] = np.linspace(-2, 4, unit_count)
        return layers | {"state": create_dense(unit_count, 3 * unit_count)}

    def create_band_layer(name, input_count, output_count):
        mixing = (np.eye(BAND_COUNT, k=-1) + np.eye(BAND_COUNT, k=1)) / 2
        return {f"{name}_mixing": mixing.astype(np.float32)} | {
            name + suffix: create_dense(input_count, output_count, 0.6)
            for suffix in ("", "_context", "_neighbours")
        }

    return {
        **create_band_layer("band_input", FEATURE_COUNT, BAND_UNITS),
        "band_gru": create_gru(BAND_UNITS, BAND_UNITS),
        **create_band_layer("pool_input", 2 * BAND_UNITS, POOL_UNITS),
        "band_output": create_dense(POOL_UNITS, 1),
        "global_gru": create_gru(2 * POOL_UNITS, GLOBAL_UNITS),
        "output": create_dense(GLOBAL_UNITS, 2),
    }


def apply_dense(layer, inputs):
    return inputs @ layer["weights"] + layer["bias"]


def apply_band_layer(parameters, name, inputs):
    """A dense layer over each band, a learned mixture of its neighbours, and the mean of all bands."""
    return jax.nn.relu(
        apply_dense(parameters[name], inputs)
        + apply_dense(parameters[f"{name}_context"], inputs.mean(axis=2, keepdims=True))
        + apply_dense(parameters[f"{name}_neighbours"], parameters[f"{name}_mixing"] @ inputs)
    )


def apply_gru(layers, state, inputs):
    """ONNX's GRU with `linear_before_reset`. Returns the last state and every state."""

    def run_step(state, projected):
        update, reset, candidate = jnp.split(projected, 3, axis=-1)
        state_update, state_reset, state_candidate = jnp.split(apply_dense(layers["state"], state), 3, -1)
        update = jax.nn.sigmoid(update + state_update)
        candidate = jnp.tanh(candidate + jax.nn.sigmoid(reset + state_reset) * state_candidate)
        state = update * state + (1 - update) * candidate
        return state, state

    return jax.lax.scan(run_step, state, apply_dense(layers["input"], inputs))


@jax.jit
def run_network(parameters, states, features):
    """`features` is (time, batch, band, feature). Returns the states, the logits and the per-band logits."""
    embedded = apply_band_layer(parameters, "band_input", features)
    band_state, band_outputs = apply_gru(parameters["band_gru"], states[0], embedded)
    hidden = apply_band_layer(parameters, "pool_input", jnp.concatenate([embedded, band_outputs], -1))
    pooled = jnp.concatenate([hidden.mean(axis=2), hidden.max(axis=2)], -1)
    global_state, outputs = apply_gru(parameters["global_gru"], states[1], pooled)
    logits = apply_dense(parameters["output"], outputs)
    return (band_state, global_state), logits, apply_dense(parameters["band_output"], hidden)[..., 0]


def create_states(scene_count):
    return (
        np.zeros((scene_count, BAND_COUNT, BAND_UNITS), np.float32),
        np.zeros((scene_count, GLOBAL_UNITS), np.float32),
    )


def compute_loss(parameters, states, batch):
    """Cross-entropy that stresses onsets and false alarms, plus each band's near-end ratio as a side task."""
    states, logits, band_logits = run_network(parameters, states, batch["features"])
    ages, is_valid = batch["onset_ages"], batch["is_valid"]
    positive_weights = jnp.where(ages < ONSET_BLOCKS, jnp.clip((ages - 1) / 5, 0, 1), 0.5)
    weights = is_valid[..., None] * jnp.select(
        [ages >= 0, ages == -1], [positive_weights, NEGATIVE_WEIGHT], 0.0
    )
    loss = (weights * optax.sigmoid_binary_cross_entropy(logits, ages >= 0)).mean()
    band_loss = optax.sigmoid_binary_cross_entropy(band_logits, batch["band_ratios"]).mean(axis=-1)
    return loss + (is_valid * band_loss).mean(), states


def load_scenes(paths):
    """Return each array with the axes (time, scene, ...)."""
    scenes = [dict(np.load(path)) for path in paths]
    arrays = {name: np.stack([scene[name] for scene in scenes], axis=1) for name in scenes[0]}
    ages = arrays["onset_ages"]
    delayed_ages = np.pad(ages, [(LOOKAHEAD_BLOCKS, 0), (0, 0)], constant_values=-1)[: len(ages)]
    return jax.device_put(arrays | {"onset_ages": np.stack([ages, delayed_ages], axis=-1)})


@jax.jit
def select_batch(scenes, indices, key):
    """Offset each scene's levels in each band, as another equaliser, gain or estimator bias would."""
    batch = {name: array[:, indices] for name, array in scenes.items()}
    scales = np.pad([0.08, 0.06, 0.04, 0.04, 0.08, 0, 0.2, 0.2, 0.2, 0.2], (0, FEATURE_COUNT - 10))
    offsets = jax.random.normal(key, batch["features"].shape[1:])
    offsets = offsets.at[..., 8:10].set(offsets[..., 7:8])  # The three render levels move together.
    batch["features"] = batch["features"].astype(np.float32) + scales * offsets
    return [
        {name: array[start : start + CHUNK_BLOCKS] for name, array in batch.items()}
        for start in range(0, len(batch["features"]), CHUNK_BLOCKS)
    ]


def print_validation(parameters, scenes):
    """For each output and threshold: scenes with a false alarm, and onsets detected within 1 s."""
    features, is_valid = scenes["features"].astype(np.float32), np.asarray(scenes["is_valid"])
    all_logits = np.asarray(run_network(parameters, create_states(features.shape[1]), features)[1])
    for (index, name), threshold in itertools.product(enumerate(["current", "delayed"]), THRESHOLDS):
        ages = np.asarray(scenes["onset_ages"][..., index])
        is_after_speech = np.any([np.roll(ages, shift, axis=0) != -1 for shift in range(8)], axis=0)
        is_active = (all_logits[..., index] > np.log(threshold / (1 - threshold))) & is_valid
        windows = [is_active[time : time + 31, scene] for time, scene in np.argwhere((ages == 0) & is_valid)]
        delays_ms = [32 * (window.argmax() + 0.5) for window in windows if window.any()]
        print(
            f"  {name} > {threshold}: false alarms in {(is_active & ~is_after_speech).any(axis=0).sum()} of "
            f"{ages.shape[1]} scenes; {len(delays_ms)} of {len(windows)} onsets, "
            f"median {np.median(delays_ms or [np.nan]):.0f} ms",
            flush=True,
        )


def train_network(parameters, scenes, epoch_count, learning_rate, rng):
    block_count, scene_count = scenes["is_valid"].shape
    batch_count = scene_count // BATCH_SIZE
    step_count = epoch_count * batch_count * (block_count // CHUNK_BLOCKS)
    schedule = optax.warmup_cosine_decay_schedule(0, learning_rate, step_count // 30, step_count, 1e-4)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adamw(schedule, weight_decay=0.05))
    optimizer_state = optimizer.init(parameters)

    @jax.jit
    def run_step(parameters, optimizer_state, states, batch):
        (loss, states), gradients = jax.value_and_grad(compute_loss, has_aux=True)(parameters, states, batch)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, parameters)
        return optax.apply_updates(parameters, updates), optimizer_state, states, loss

    final_states = create_states(scene_count)
    for epoch in range(epoch_count):
        losses = []
        for indices in rng.permutation(scene_count)[: batch_count * BATCH_SIZE].reshape(-1, BATCH_SIZE):
            # Some scenes continue from their own last state, so that the state is stable over hours.
            is_continued = rng.random(BATCH_SIZE) < 0.3
            states = tuple((state[indices].T * is_continued).T for state in final_states)
            for chunk in select_batch(scenes, indices, jax.random.key(rng.integers(2**31))):
                parameters, optimizer_state, states, loss = run_step(
                    parameters, optimizer_state, states, chunk
                )
                losses.append(loss)
            for final_state, state in zip(final_states, states, strict=True):
                final_state[indices] = state
        print(f"epoch {epoch + 1}: loss {np.mean(jax.device_get(losses)):.4f}", flush=True)
    return jax.tree.map(np.asarray, parameters)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene_directory", type=Path)
    parser.add_argument("--epochs", type=int, default=24)
    parser.add_argument("--learning-rate", type=float, default=0.01)
    parser.add_argument("--output", type=Path, default=MODEL_PATH)
    options = parser.parse_args()
    paths = sorted(options.scene_directory.glob("*.npz"))
    held_out = [path for path in paths if int(path.stem) % VALIDATION_INTERVAL == 0]
    training_scenes = load_scenes(sorted(set(paths) - set(held_out)))
    rng = np.random.default_rng(0)
    parameters = train_network(
        create_parameters(rng), training_scenes, options.epochs, options.learning_rate, rng
    )
    export_model(parameters, options.output)
    print_validation(parameters, load_scenes(held_out))


if __name__ == "__main__":
    main()
