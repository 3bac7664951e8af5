"""A tab of headless Chromium that records what goes wrong, and all that it asks for."""

# Playwright's own flags turn off background networking and updates. These give WebGL with no GPU.
FLAGS = ["--disable-quic", "--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
PLOT = ".js-plotly-plot"


class Tab:
    """`page` is Playwright's. A request outside the folder or server that was opened is recorded
    like any other, and then stopped."""

    def __init__(self, context):
        self.page, self.home = context.new_page(), None
        self.errors, self.requests = [], []
        self.page.set_default_timeout(90_000)
        self.page.on("console", lambda said: said.type == "error" and self.errors.append(said.text))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("dialog", self._refuse)
        self.page.on("websocket", lambda socket: self.requests.append(socket.url))
        context.route("**/*", self._route)

    def _refuse(self, dialog):
        self.errors.append(f"A script opened a dialog: {dialog.message}")
        dialog.dismiss()

    def _route(self, route):
        self.requests.append(url := route.request.url)
        route.continue_() if url.startswith(self.home) else route.abort()

    def open(self, address):
        """A `Path`, or a server's URL with its last slash."""
        self.home = address if isinstance(address, str) else address.absolute().as_uri()
        self.page.goto(self.home)
        return self.page

    @property
    def outside(self):
        """The requests for anything but the file, or the server, that was opened."""
        return [url for url in self.requests if not url.startswith(self.home)]

    def plot(self, number=0):
        """A Plotly figure, once it is drawn."""
        plot = self.page.locator(PLOT).nth(number)
        plot.locator("canvas").first.wait_for()
        plot.scroll_into_view_if_needed()
        return plot

    def points(self, number=0):
        """What a 3-D figure now draws: each trace's `name`, `x`, `y` and `z`."""
        read = "plot => plot._fullData.map(({name, x, y, z}) => ({name, x, y, z}))"
        return self.plot(number).evaluate(read)

    def slide(self, layer, number=0):
        """Click a figure's slider at this layer."""
        plot = self.plot(number)
        labels = plot.evaluate("plot => plot.layout.sliders[0].steps.map(step => step.label)")
        rail = plot.locator(".slider-rail-touch-rect")
        box, share = rail.bounding_box(), labels.index(str(layer)) / max(1, len(labels) - 1)
        rail.click(position={"x": 10 + share * (box["width"] - 20), "y": 10}, force=True)
        plot.get_by_text(f"Layer {layer}", exact=True).wait_for()
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def hover(self, trace, point, number=0):
        """Move the mouse onto a point of a 3-D figure, and give the text of its label."""
        plot = self.plot(number)
        x, y = plot.evaluate(_ON_SCREEN, [trace, point])
        self.page.mouse.move(x + 1, y + 1)
        self.page.mouse.move(x, y, steps=2)
        label = plot.locator(".hovertext")
        label.wait_for()
        return label.text_content()


_ON_SCREEN = """(plot, [trace, point]) => {
    const scene = plot._fullLayout.scene._scene, own = plot._fullData[trace];
    const {model, view, projection} = scene.glplot.cameraParams;
    const times = (v, m) => v.map((_, row) => v.reduce((sum, x, n) => sum + x * m[4 * n + row], 0));
    const start = [...["x", "y", "z"].map((axis, n) => own[axis][point] * scene.dataScale[n]), 1];
    const [x, y, , w] = [model, view, projection].reduce(times, start);
    const box = scene.container.getBoundingClientRect();
    return [box.left + (1 + x / w) / 2 * box.width, box.top + (1 - y / w) / 2 * box.height];
}"""
