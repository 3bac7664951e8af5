"""Servers on loopback: plain HTTP, and a stand-in for the parts of the Hub's API that are used."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_secretOfTheTests"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.route = unquote(urlsplit(self.path).path)
        self.server.requests.append(self.path)
        self.fault = self.server.fault(self.route)
        if isinstance(self.fault, int):
            return self.send(self.fault, b"<html>Something else</html>", **self.server.headers)
        if self.fault == "hang up":
            self.close_connection = True
            return None
        return self.server.answer(self)

    do_GET = do_POST = do_PUT = answer

    def send(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        if self.fault != "cut with no length":
            self.send_header("Content-Length", str(len(body)))
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.fault in ("cut", "cut with no length"):
            body, self.close_connection = body[: len(body) // 2], True
        if self.fault == "garble":
            body = body[::-1]
        self.server.sent.append((self.route, len(body)))
        self.wfile.write(body)

    def send_file(self, content):
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if content is None:
            return self.send(404, b"No such file", X_Error_Code="EntryNotFound")
        if not (asked and self.server.ranges):
            return self.send(200, content)
        start = 0 if self.fault == "other range" else int(asked[1])
        if not (part := content[start : int(asked[2]) + 1]):
            return self.send(416)
        told = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return self.send(206, part, Content_Range=told)


class Server(ThreadingHTTPServer):
    """`fault` is asked about each path, and may name a status or a mishap."""

    request_queue_size = 64

    def __init__(self, ranges=True):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ranges, self.fault = ranges, lambda path: None
        self.requests, self.sent, self.headers = [], [], {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def bytes_sent(self, pattern=""):
        return sum(size for path, size in self.sent if re.search(pattern, path))


class Files(Server):
    def __init__(self, folder, ranges=True):
        super().__init__(ranges)
        self.folder = Path(folder).absolute()

    def answer(self, request):
        path = self.folder / request.route.lstrip("/")
        request.send_file(path.read_bytes() if path.is_file() else None)


class Repository:
    def __init__(self, private):
        self.private, self.commits = private, []
        self.commit({".gitattributes": b"*.parquet filter=lfs\n"})

    def commit(self, files):
        self.commits.append(files)

    @property
    def files(self):
        return self.commits[-1]

    def sha(self, revision):
        return f"{len(self.commits) - 1:040x}" if revision == "main" else revision

    def at(self, revision):
        return self.commits[int(self.sha(revision), 16)]


def _is_large(name):
    return not name.endswith((".json", ".md", ".gitattributes"))


class Hub(Server):
    API = re.compile(r"/api/datasets/([^/]+/[^/]+)(?:/([\w-]+)(?:/([^/]+)/?(.*))?)?")
    FILE = re.compile(r"/datasets/([^/]+/[^/]+?)(?:/(resolve)/([^/]+)/(.*)|\.git/info/lfs/.*)")

    def __init__(self):
        super().__init__()
        self.repositories, self.blobs, self.ignored = {}, {}, ()

    def answer(self, request):
        route, known = request.route, request.headers.get("Authorization") == f"Bearer {TOKEN}"
        if route.startswith("/blobs/"):
            return self.blob(request, route.removeprefix("/blobs/"))
        if route == "/api/validate-yaml":
            return request.send(200, {})
        if route == "/api/repos/create":
            return self.create(request) if known else request.send(401, {"error": "Log in"})
        if not (found := self.API.fullmatch(route) or self.FILE.fullmatch(route)):
            return request.send(404)
        name, action, revision, rest = found.groups()
        repository = self.repositories.get(name)
        if not repository or not (known or (request.command == "GET" and not repository.private)):
            return request.send(401, {"error": "Not found"}, X_Error_Code="RepoNotFound")
        if ".git/" in route:
            return self.batch(request)
        action = (action or "revision").replace("-", "_")
        return getattr(self, action)(request, repository, revision or "main", rest)

    def create(self, request):
        asked = json.loads(request.body)
        name = f"{asked['organization']}/{asked['name']}"
        status = 409 if name in self.repositories else 200
        private = asked.get("private") or asked.get("visibility") == "private"
        self.repositories.setdefault(name, Repository(private))
        request.send(status, {"url": f"{self.url}/datasets/{name}"})

    def revision(self, request, repository, revision, rest):
        request.send(
            200, {"id": "", "sha": repository.sha(revision), "private": repository.private}
        )

    def resolve(self, request, repository, revision, name):
        content = repository.at(revision).get(name)
        if content is None or not _is_large(name):
            return request.send_file(content)
        self.blobs[oid := hashlib.sha256(content).hexdigest()] = content
        return request.send(302, Location=f"/blobs/{oid}")

    def blob(self, request, oid):
        if request.command == "GET":
            return request.send_file(self.blobs[oid])
        self.blobs[oid] = request.body
        return request.send(200)

    def entries(self, files, names):
        for name in names:
            oid, size = hashlib.sha256(files[name]).hexdigest(), len(files[name])
            large = {"lfs": {"oid": oid, "size": size, "pointerSize": 1}} if _is_large(name) else {}
            yield {"type": "file", "path": name, "size": size, "oid": oid, **large}

    def tree(self, request, repository, revision, folder):
        files = repository.at(revision)
        if not (names := [name for name in files if not folder or name.startswith(f"{folder}/")]):
            return request.send(404, X_Error_Code="EntryNotFound")
        return request.send(200, list(self.entries(files, names)))

    def paths_info(self, request, repository, revision, rest):
        files, asked = repository.at(revision), parse_qs(request.body.decode())["paths"]
        request.send(200, list(self.entries(files, [name for name in asked if name in files])))

    def preupload(self, request, repository, revision, rest):
        files = [
            {
                "path": name,
                "uploadMode": "lfs" if _is_large(name) else "regular",
                "shouldIgnore": name in self.ignored,
            }
            for name in (file["path"] for file in json.loads(request.body)["files"])
        ]
        request.send(200, {"files": files})

    def batch(self, request):
        objects = json.loads(request.body)["objects"]
        for entry in objects:
            if entry["oid"] not in self.blobs:
                entry["actions"] = {"upload": {"href": f"{self.url}/blobs/{entry['oid']}"}}
        request.send(200, {"objects": objects})

    def commit(self, request, repository, revision, rest):
        files = dict(repository.files)
        for line in map(json.loads, request.body.splitlines()[1:]):
            kind, value = line["key"], line["value"]
            if kind == "deletedFile":
                del files[value["path"]]
            elif kind == "lfsFile":
                files[value["path"]] = self.blobs[value["oid"]]
            else:
                files[value["path"]] = base64.b64decode(value["content"])
        repository.commit(files)
        sha = repository.sha("main")
        request.send(200, {"commitOid": sha, "commitUrl": f"{self.url}/datasets/a/b/commit/{sha}"})
