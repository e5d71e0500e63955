"""`roomside models`."""

import typer

from roomside.daemon.cli.common import ConfigOption, exit_with_error, load_config_or_exit

app = typer.Typer()
_models_app = typer.Typer(help="Manage the speech models on this device.", no_args_is_help=True)
app.add_typer(_models_app, name="models")


@_models_app.command("pull")
def pull_models(config_path: ConfigOption = None) -> None:
    """Download every model that the config needs.

    Roomside then starts with no internet connection.
    """
    config = load_config_or_exit(config_path)

    from roomside.audio import stt
    from roomside.audio.interfaces import SpeechError
    from roomside.audio.model_cache import get_models_directory
    from roomside.audio.tts.providers import list_piper_voices
    from roomside.audio.tts.voices import prepare_voice
    from roomside.daemon.model_selection import install_light_model, is_model_selected_by_speed

    agent_voices = [agent.voice for agent in config.agents.values() if agent.voice]
    try:
        stt.download_model(config.stt, config.language)
        if is_model_selected_by_speed(config):
            install_light_model(config)
        print(f"Speech to text: {config.stt.provider}")
        for voice in list_piper_voices(config.tts, config.language, agent_voices):
            prepare_voice(voice)
            print(f"Voice: {voice}")
    except SpeechError as error:
        exit_with_error(str(error))
    print(f"Models are ready in {get_models_directory()}")
