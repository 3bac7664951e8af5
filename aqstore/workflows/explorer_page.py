"""The explorer's page, in Gradio."""

import re
from collections.abc import Iterator
from typing import Any

import gradio as gr
from fastapi import FastAPI
from gradio.components.plot import PlotData
from plotly.io.json import to_json_plotly

from aqstore.errors import AqstoreError
from aqstore.reporting import course
from aqstore.reporting.space import CONFIG, Mark
from aqstore.workflows.explorer_answers import Answers, Choice

TITLE = "aqstore explorer"
TROUBLE = (AqstoreError, OSError)
# All that the page asks for. Gradio's other routes take uploads, serve files and fetch URLs.
ROUTES = re.compile(
    r"/(|config|theme\.css|favicon\.ico|manifest\.json|(assets|static|svelte)/.+"
    r"|gradio_api/(info|queue/(join|data)|heartbeat/\w+))"
)


def app(answers: Answers) -> FastAPI:
    """Mounted and not launched, so nothing of Gradio's can open a tunnel or choose an address."""
    return gr.mount_gradio_app(
        FastAPI(openapi_url=None),
        _page(answers),
        "",
        theme=gr.themes.Default(primary_hue="blue", font=["system-ui"], font_mono=["monospace"]),
        footer_links=[],
        run_history=False,
        pwa=True,  # the page asks for the manifest either way
    )


def _page(answers: Answers) -> gr.Blocks:
    def show(number: int, typed: str, whole: bool, part: str) -> Iterator[dict[Any, Any]]:
        choice = answers.choices[number]
        try:
            if not answers.is_loaded(choice):
                yield {table: course.notice("Loading…")}
                yield shown(choice, course.notice("Loading the model…"))
            yield answered(choice, typed, whole, part)
        except TROUBLE as error:
            yield {table: course.notice(str(error), trouble=True), plot: None, caption: ""}

    def answered(choice: Choice, typed: str, whole: bool, part: str) -> dict[Any, Any]:
        fields: dict[Any, Any] = {}
        try:
            words = answers.takes_words(choice)
            marked = choice.pool == "word" and (whole or not words)
            fields = {prompt: gr.update(visible=words), span: gr.update(visible=marked)}
            if not typed.strip():
                invitation = f"Type a {'word or ' * words}prompt, and press Enter."
                return shown(choice, course.notice(invitation)) | fields
            answer = answers.answer(choice, typed, whole, part if marked and part else None)
        except TROUBLE as error:
            why = course.notice(f"No prediction. {error}", trouble=True)
            return shown(choice, why) | fields
        vectors = {at: answer.values[choice.site, choice.pool, at] for at in choice.sweep.layers}
        mark = Mark(typed, vectors, answer.owners)
        return shown(choice, course.of_text(choice.sweep, answer.table), mark, whole) | fields

    def shown(
        choice: Choice, panel: str, mark: Mark | None = None, whole: bool = False
    ) -> dict[Any, Any]:
        figure = to_json_plotly(choice.space.figure(mark).to_dict() | {"config": CONFIG})
        return {
            table: panel + course.remarks(choice.sweep),
            plot: PlotData(type="plotly", plot=figure),
            caption: course.caption(choice.space.note, bool(mark), choice.space.words and whole),
        }

    with gr.Blocks(title=TITLE, analytics_enabled=False, fill_width=True) as page:
        gr.Markdown(f"# {TITLE}")
        labels = [(choice.label, number) for number, choice in enumerate(answers.choices)]
        with gr.Row():
            with gr.Column(scale=2, min_width=380):
                text = gr.Textbox(label="Word or prompt", submit_btn="Score", autofocus=True)
                prompt = gr.Checkbox(label="A whole prompt: fill no template", visible=False)
                span = gr.Textbox(label="Span: the part of the prompt to average", visible=False)
                table = gr.HTML(elem_id="answer")
            with gr.Column(scale=3, min_width=380):
                chosen = gr.Dropdown(labels, value=0, label="Model and probe", filterable=False)
                plot = gr.Plot(show_label=False, buttons=[])
                caption = gr.HTML()
        gr.on(
            [page.load, chosen.change, text.submit, prompt.input, span.submit],
            show,
            [chosen, text, prompt, span],
            [table, plot, caption, prompt, span],
            trigger_mode="always_last",
            show_progress="minimal",
            show_progress_on=table,
        )
    return page
