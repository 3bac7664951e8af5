"""Serve a web app to this machine's browsers, and to no other page than its own."""

import os
import re
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from threading import Thread

import uvicorn
from fastapi import FastAPI, Request, Response

from aqstore.errors import AqstoreError

ADDRESS = "127.0.0.1"
# With any port, since an SSH tunnel may end at another.
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


def listening(port: int) -> socket.socket:
    try:
        return socket.create_server((ADDRESS, port))
    except (OSError, OverflowError) as error:
        why = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise AqstoreError(
            f"Cannot listen on port {port} ({why}). Give another --port, or leave it out."
        ) from error


@contextmanager
def serving(app: FastAPI, listener: socket.socket, routes: re.Pattern[str]) -> Iterator[str]:
    """Gives the URL. Only paths that match `routes` reach the app."""

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        # Any site that the user has open can send requests here, or point its own name here.
        own = f"http://{(host := request.headers.get('host', ''))}"
        if not OWN_HOST.fullmatch(host) or request.headers.get("origin", own) != own:
            return Response(status_code=403)
        if not routes.fullmatch(request.scope["path"]):
            return Response(status_code=404)
        response = await answer(request)
        response.headers["Content-Security-Policy"] = POLICY
        return response

    config = uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    while not server.started and thread.is_alive():
        thread.join(0.01)
    try:
        yield f"http://{ADDRESS}:{listener.getsockname()[1]}/"
    finally:
        server.should_exit = True
        thread.join()
