"""What may come next on a command line. The answer has the form that kubectl asks of a plugin."""

import re
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from gangyard.errors import GangyardError
from gangyard_cli.invocation import BEFORE_THE_VERB, Command, Parameter, split, valued_options
from gangyard_cli.reaching.login import Login
from gangyard_cli.reaching.route import Route

if TYPE_CHECKING:
    from gangyard.client import Client

SECONDS = 5.0

_FILES_WILL_DO, _NO_FILES = ":0", ":4"
_FILE_METAVARS = ("PATH", "FILE", "[FILE]", "DIR", "CSV")
# A shell puts a candidate on the command line as it is.
_HARMLESS = re.compile(r"[\w./:@-]+", re.ASCII)


def complete(root: Command, words: Sequence[str]) -> None:
    """The last word is the one being typed. After `--flag=`, candidates are values alone."""
    *before, typed = words or [""]
    if typed.startswith("-") and "=" in typed:
        flag, _, typed = typed.partition("=")
        before.append(flag)
    line = _Line(root, before)
    parameter = line.awaited or (None if typed.startswith("-") else line.argument)
    if parameter is not None and (parameter.metavar or "").startswith(_FILE_METAVARS):
        print(_FILES_WILL_DO)
        return
    for each in dict.fromkeys(_in_time(partial(line.candidates, parameter, typed))):
        if each.startswith(typed) and _HARMLESS.fullmatch(each) and each not in line.arguments:
            print(each)
    print(_NO_FILES)


def _in_time(find: Callable[[], Iterable[str]]) -> list[str]:
    found: list[str] = []

    def work() -> None:
        with suppress(GangyardError, UnicodeError):
            found.extend(find())

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(SECONDS)
    return list(found)


class _Line:
    """The words before the cursor."""

    def __init__(self, root: Command, words: list[str]) -> None:
        _, self._command, rest = split(root, words)
        valued = valued_options(self._command)
        # No verb yet, and `get` has all that may precede one.
        if hasattr(self._command, "commands"):
            of_get = valued_options(root.commands["get"])
            valued, rest = {flag: of_get[flag] for flag in BEFORE_THE_VERB}, words
        self.arguments: list[str] = []
        self.awaited: Parameter = None
        self._flags: dict[str, str] = {}
        for word in rest:
            flag, equals, value = word.partition("=")
            if self.awaited is not None:
                self._flags[self.awaited.name], self.awaited = word, None
            elif flag in valued and equals:
                self._flags[valued[flag].name] = value
            elif flag in valued:
                self.awaited = valued[flag]
            elif word[:2] in valued:
                self._flags[valued[word[:2]].name] = word[2:]
            elif not word.startswith("-"):
                self.arguments.append(word)

    @property
    def argument(self) -> Parameter:
        declared = [each for each in self._command.params if each.param_type_name == "argument"]
        if len(self.arguments) < len(declared):
            return declared[len(self.arguments)]
        return declared[-1] if declared and declared[-1].nargs == -1 else None

    def candidates(self, parameter: Parameter, typed: str) -> Iterable[str]:
        context = typer.Context(self._command)
        if parameter is None:
            return [each.value for each in self._command.shell_complete(context, typed)]
        if choices := parameter.shell_complete(context, typed):
            return [each.value for each in choices]
        if parameter.param_type_name == "option":
            return self._values(parameter.opts[0])
        metavar = parameter.metavar or ""
        if metavar.startswith("KIND"):
            return self._objects(typed)
        if "QUEUE" in metavar:
            has_kind = "/" in typed or self.arguments
            return self._objects(typed) if has_kind else self._names("cq", "lq", "q")
        if "SUPERNODE" in metavar:
            with self._client() as client:
                return [each.name for each in client.topology().supernodes]
        is_known = metavar.startswith("NAME") and self._command.name != "submit"
        return self._names("workloads") if is_known else ()

    def _values(self, flag: str) -> Iterable[str]:
        match flag:
            case "--context":
                from gangyard.kube.kubeconfig import context_names, default_kubeconfig

                return context_names(self._path("kubeconfig") or default_kubeconfig())
            case "--namespace":
                with self._client() as client:
                    named = {body["metadata"]["name"] for body in client.objects("Namespace")}
                    return sorted(named.union(each.namespace for each in client.local_queues()))
            case "--tree":
                with self._client() as client:
                    return [each.name for each in client.topology().trees]
        kinds = {"--queue": "lq", "--volcano-queue": "q", "--priority-class": "wpc"}
        return self._names(kinds[flag]) if flag in kinds else ()

    def _objects(self, typed: str) -> Iterable[str]:
        from gangyard.manifests.kinds import KINDS

        kind, slash, _ = typed.partition("/")
        if slash:
            return [f"{kind}/{name}" for name in self._names(kind)]
        if self.arguments and "/" not in self.arguments[0]:
            return self._names(self.arguments[0])
        return sorted(kind.plural for kind in KINDS.values())

    def _names(self, *kinds: str) -> list[str]:
        route = self._route()
        with self._client(route) as client:
            from gangyard_cli.naming import read_wanted
            from gangyard_cli.views.items import Selection
            from gangyard_cli.views.listings import Style, plan

            selection = Selection(self._flags.get("namespace") or route.namespace())
            listings = plan(client, read_wanted([",".join(kinds)]), selection, Style())
            return [item.name for each in listings for item in each.fetch(client)]

    def _path(self, flag: str) -> Path | None:
        return Path(path) if (path := self._flags.get(flag)) else None

    def _route(self) -> Route:
        server, context = self._flags.get("server"), self._flags.get("context")
        login = Login(self._path("ca_file"), self._path("token_file"))
        return Route(server, self._path("kubeconfig"), context, login, hasty=True)

    def _client(self, route: Route | None = None) -> "Client":
        route = route or self._route()
        return route.client(route.address(False, "", lambda: True), timeout=SECONDS)
