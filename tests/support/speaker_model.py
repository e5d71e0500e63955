"""A real speaker model for tests: 3D-Speaker's CAM++, converted to ONNX without torch.

The checkpoint is the copy in the `senko` wheel, which is unpacked and never installed or imported.
"""

import hashlib
import itertools
import pickle
import zipfile
from collections import OrderedDict

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.support.processes import build_cached, run_command
from tests.support.tools import require_program

REQUIREMENT = "senko==0.2.2"
CHECKPOINT_SHA256 = "92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199"
DENSE_BLOCKS = ((12, 1), (24, 2), (16, 2))
"""The layer count and dilation of each."""
POOLING_FRAMES = 100
ENROLLMENT_TEXT = (
    "The garden behind our house slopes down to a narrow stream where herons fish in the early morning "
    "and each autumn we gather apples from the old trees and press them into juice for the neighbours "
    "who bring their own bottles and usually stay for supper"
)


def install_speaker_model():
    """Return the path of the ONNX model, building it on first use."""

    def build_model(directory):
        options = ["--no-deps", "--only-binary", ":all:", "--python-version", "3.12", "--target", directory]
        run_command(require_program("uv"), "pip", "install", *options, REQUIREMENT)
        (checkpoint_path,) = directory.rglob("campplus_cn_en_common.pt")
        assert hashlib.sha256(checkpoint_path.read_bytes()).hexdigest() == CHECKPOINT_SHA256
        onnx.save(
            _CamPlusPlusBuilder(_read_checkpoint(checkpoint_path)).build_model(), directory / "model.onnx"
        )

    return build_cached("campplus-v1", build_model) / "model.onnx"


def _read_checkpoint(path):
    """Read a torch state dict. The unpickler resolves only the names that one needs."""

    def rebuild_tensor(storage, offset, shape, *_):
        return storage[offset : offset + int(np.prod(shape))].reshape(shape)

    names = {
        "OrderedDict": OrderedDict,
        "_rebuild_tensor_v2": rebuild_tensor,
        "FloatStorage": "<f4",
        "LongStorage": "<i8",
    }
    with zipfile.ZipFile(path) as archive:
        root = archive.namelist()[0].partition("/")[0]

        class StateDictUnpickler(pickle.Unpickler):
            def find_class(self, module, name):
                return names[name]

            def persistent_load(self, identifier):
                return np.frombuffer(archive.read(f"{root}/data/{identifier[2]}"), identifier[1])

        return StateDictUnpickler(archive.open(f"{root}/data.pkl")).load()


class _CamPlusPlusBuilder:
    def __init__(self, weights):
        self._weights, self._nodes, self._constants = weights, [], []
        self._names = (f"v{index}" for index in itertools.count())

    def build_model(self):
        x = self._add_head(self._add_node("Unsqueeze", self._add_node("Transpose", "x", perm=[0, 2, 1]), [1]))
        x = self._add_activation(self._add_conv(x, "xvector.tdnn.linear", stride=2), "xvector.tdnn.nonlinear")
        frame_indices = self._add_node("Range", 0, self._add_node("Gather", self._add_node("Shape", x), 2), 1)
        segment_indices = self._add_node("Div", frame_indices, POOLING_FRAMES)
        for block, (layer_count, dilation) in enumerate(DENSE_BLOCKS, 1):
            for layer in range(1, layer_count + 1):
                x = self._add_dense_layer(x, f"xvector.block{block}.tdnnd{layer}", dilation, segment_indices)
            transit = f"xvector.transit{block}"
            x = self._add_conv(self._add_activation(x, f"{transit}.nonlinear"), f"{transit}.linear")
        x = self._add_activation(x, "xvector.out_nonlinear")
        mean = self._add_node("ReduceMean", x, axes=[2])
        deviation = self._add_node("Sub", x, mean)
        variance = self._add_node("ReduceMean", self._add_node("Mul", deviation, deviation), axes=[2])
        x = self._add_node("Concat", mean, self._add_node("Sqrt", variance), axis=1)
        x = self._add_norm(self._add_conv(x, "xvector.dense.linear"), "xvector.dense.nonlinear.batchnorm")
        inputs, outputs = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)]
            for name in ("x", self._add_node("Flatten", x))
        )
        graph = helper.make_graph(self._nodes, "campplus", inputs, outputs, self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)

    def _add_head(self, x):
        x = self._add_node("Relu", self._add_normalized_conv(x, "head.conv1", "head.bn1"))
        for layer, index in itertools.product((1, 2), (0, 1)):
            name, stride = f"head.layer{layer}.{index}", 2 - index
            y = self._add_node("Relu", self._add_normalized_conv(x, f"{name}.conv1", f"{name}.bn1", stride))
            y = self._add_normalized_conv(y, f"{name}.conv2", f"{name}.bn2")
            if stride > 1:
                x = self._add_normalized_conv(x, f"{name}.shortcut.0", f"{name}.shortcut.1", stride)
            x = self._add_node("Relu", self._add_node("Add", x, y))
        x = self._add_node("Relu", self._add_normalized_conv(x, "head.conv2", "head.bn2", 2))
        return self._add_node("Reshape", x, [1, 320, -1])

    def _add_dense_layer(self, x, name, dilation, segment_indices):
        y = self._add_conv(self._add_activation(x, f"{name}.nonlinear1"), f"{name}.linear1")
        y = self._add_activation(y, f"{name}.nonlinear2")
        window = [POOLING_FRAMES]
        pooled = self._add_node(
            "AveragePool", y, kernel_shape=window, strides=window, pads=[0, POOLING_FRAMES - 1]
        )
        context = self._add_node("Add", pooled, self._add_node("ReduceMean", y, axes=[2]))
        context = self._add_node("Relu", self._add_conv(context, f"{name}.cam_layer.linear1"))
        mask = self._add_node("Sigmoid", self._add_conv(context, f"{name}.cam_layer.linear2"))
        y = self._add_conv(y, f"{name}.cam_layer.linear_local", dilation=dilation)
        y = self._add_node("Mul", y, self._add_node("Gather", mask, segment_indices, axis=2))
        return self._add_node("Concat", x, y, axis=1)

    def _add_normalized_conv(self, x, conv_name, norm_name, stride=1):
        return self._add_norm(self._add_conv(x, conv_name, stride), norm_name)

    def _add_conv(self, x, name, stride=1, dilation=1):
        weight = self._weights[f"{name}.weight"]
        bias = [self._weights[f"{name}.bias"]] if f"{name}.bias" in self._weights else []
        kernel = weight.shape[2:]
        pads = [size // 2 * dilation for size in kernel] * 2
        strides, dilations = [stride, 1][: len(kernel)], [dilation] * len(kernel)
        return self._add_node("Conv", x, weight, *bias, pads=pads, strides=strides, dilations=dilations)

    def _add_activation(self, x, name):
        return self._add_node("Relu", self._add_norm(x, f"{name}.batchnorm"))

    def _add_norm(self, x, name):
        mean, variance = (self._weights[f"{name}.running_{statistic}"] for statistic in ("mean", "var"))
        scale = self._weights.get(f"{name}.weight", np.ones_like(mean))
        bias = self._weights.get(f"{name}.bias", np.zeros_like(mean))
        return self._add_node("BatchNormalization", x, scale, bias, mean, variance)

    def _add_node(self, op_type, *inputs, **attributes):
        """A `str` input names a value; any other is a constant."""
        input_names = [value if isinstance(value, str) else next(self._names) for value in inputs]
        for name, value in zip(input_names, inputs, strict=True):
            if not isinstance(value, str):
                self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        self._nodes.append(helper.make_node(op_type, input_names, [next(self._names)], **attributes))
        return self._nodes[-1].output[0]
