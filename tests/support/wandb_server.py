"""A mock of W&B's server on loopback: as much of it as the real client and `wandb agent` need."""

import gzip
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ENTITY = "someone"


@dataclass
class Run:
    """What the server has been told of one run."""

    fields: dict = field(default_factory=dict)
    """The variables of `upsertBucket`, such as `project`, `tags` and `sweep`."""
    files: dict = field(default_factory=lambda: defaultdict(dict))
    """The lines of each streamed file, by their offset."""
    exit_code: int | None = None

    @property
    def config(self):
        return {key: each["value"] for key, each in json.loads(self.fields["config"]).items()}

    @property
    def history(self):
        return [json.loads(line) for line in self.lines("history")]

    def lines(self, name):
        return [line for _, line in sorted(self.files[name].items())]


class WandbServer(ThreadingHTTPServer):
    """The server. While `is_silent`, it accepts requests and never answers them."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = defaultdict(Run)
        self.requests = 0
        self.is_silent = False
        self.closing = threading.Event()
        self.sweep = {}
        """The sweep file that an agent is given."""
        self.points = {}
        """The swept values of each run that an agent is yet to start, by the run's id."""

    def handle_error(self, request, client_address):
        """A client that has given up is no fault."""

    def graphql(self, query, variables):
        match re.search(r"(?:query|mutation)\s+(\w+)", query)[1]:
            case "Viewer" | "GetViewer" | "GetDefaultEntity":
                return {"viewer": {"id": "1", "entity": ENTITY, "username": ENTITY, "flags": "{}"}}
            case "RunResumeStatus":
                return {"model": {"bucket": self._status(variables["name"])}}
            case "UpsertBucket":
                return {"upsertBucket": {"bucket": self._upsert(variables)}}
            case "CreateRunFiles":
                files = [{"name": name, "uploadUrl": self.url} for name in variables["files"]]
                return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
            case "ArtifactType":
                return {"project": None}
            case "CreateArtifact":
                return {"createArtifact": {"artifact": {"id": "1", "state": "COMMITTED"}}}
            case "SweepWithRuns":
                sweep = {"config": json.dumps(self.sweep), "runs": {"edges": []}}
                return {"project": {"sweep": sweep}}
            case "CreateAgent":
                return {"createAgent": {"agent": {"id": "1"}}}
            case "Heartbeat":
                commands = [] if json.loads(variables["runState"]) else [self._command()]
                return {"agentHeartbeat": {"commands": json.dumps(commands)}}
        return {}

    def stream(self, name, news):
        run = self.runs[name]
        run.exit_code = news.get("exitcode", run.exit_code)
        for file, chunk in news.get("files", {}).items():
            lines = run.files[re.sub(r"wandb-|\..*", "", file)]
            lines.update(enumerate(chunk["content"], chunk["offset"]))

    def _status(self, name):
        if (run := self.runs.get(name)) is None:
            return None
        return {
            "id": name,
            "name": name,
            "config": run.fields["config"],
            "wandbConfig": '{"t": 1}',
            "summaryMetrics": ["{}", *run.lines("summary")][-1],
            "historyTail": json.dumps(run.lines("history")[-1:]),
            "historyLineCount": len(run.lines("history")),
            "eventsTail": "[]",
            "eventsLineCount": 0,
            "logLineCount": 0,
        }

    def _upsert(self, variables):
        name = variables.get("name") or variables["id"]
        fields = self.runs[name].fields
        fields.update({key: value for key, value in variables.items() if value is not None})
        project = {"name": fields["project"], "entity": {"name": fields.get("entity") or ENTITY}}
        return {"id": name, "name": name, "project": project, "sweepName": fields.get("sweep")}

    def _command(self):
        if not self.points:
            return {"type": "exit"}
        name = next(iter(self.points))
        args = {key: {"value": value} for key, value in self.points.pop(name).items()}
        return {"type": "run", "run_id": name, "program": self.sweep.get("program"), "args": args}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, answer = self.server, {}
        server.requests += 1
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if server.is_silent:
            server.closing.wait()
            return
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        if self.path == "/graphql":
            request = json.loads(body)
            answer = {"data": server.graphql(request["query"], request.get("variables") or {})}
        elif self.path.endswith("/file_stream"):
            server.stream(self.path.split("/")[-2], json.loads(body))
        text = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_PUT = do_POST  # noqa: N815 - the base class looks for this name

    def log_message(self, *arguments):
        """Nothing is printed."""


@contextmanager
def serving():
    with WandbServer() as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()


def variables_for(server, home):
    """The environment that keeps a client on that server, and its files in the folder `home`."""
    return {
        "WANDB_BASE_URL": server.url,
        "WANDB_API_KEY": "0" * 40,
        "WANDB_ERROR_REPORTING": "false",
        "HOME": str(home),
        "NETRC": str(home / "netrc"),
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
