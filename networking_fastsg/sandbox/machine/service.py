"""One daemon of a cloud, with its helpers."""

import contextlib
import signal
import subprocess
from collections.abc import Iterator, Sequence

from networking_fastsg.sandbox.errors import SandboxError, ServiceExited, WaitTimeout
from networking_fastsg.sandbox.machine import processes
from networking_fastsg.sandbox.machine.netns import Namespace
from networking_fastsg.sandbox.machine.site import Site
from networking_fastsg.sandbox.waiting import wait_until

START_TIMEOUT = 240


class Service:
    """Subclasses say what to run, and how to tell that it is ready."""

    def __init__(self, site: Site, namespace: Namespace, name: str) -> None:
        self.site = site
        self.namespace = namespace
        self.name = name
        self.log_path = site.logs / f"{name}.log"
        self.env = site.environment(name)
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def _command(self) -> Sequence[object]:
        raise NotImplementedError

    def _ready(self) -> bool:
        raise NotImplementedError

    def launch(self) -> None:
        """Start without waiting, so that several services can come up side by side."""
        self._spawn(self._command())

    def _placed(self, command: Sequence[object]) -> Sequence[str]:
        return self.namespace.command(*command)

    def _spawn(self, command: Sequence[object], pass_fds: Sequence[int] = ()) -> None:
        if self.running:
            raise SandboxError(f"{self.name} is running already")
        self.kill()  # Helpers of a run that ended by itself.
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                self._placed(command),
                env=self.env,
                cwd=self.site.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=pass_fds,
                start_new_session=True,
            )

    def wait_ready(self, timeout: float = START_TIMEOUT) -> None:
        def ready() -> bool:
            if not self.running:
                raise ServiceExited(f"{self.name} exited\n{self.tail()}")
            return self._ready()

        try:
            wait_until(ready, f"{self.name} to be ready", timeout, interval=0.1)
        except WaitTimeout as error:
            raise WaitTimeout(f"{error}\n{self.tail()}") from None

    def start(self) -> None:
        self.launch()
        self.wait_ready()

    def start_refused(self, timeout: float = 60) -> str:
        """Start, expect a failing exit, and return what the service logged."""
        self.launch()
        if self._wait_exit(timeout) == 0:
            raise SandboxError(f"{self.name} exited with status 0\n{self.tail()}")
        return self.log()

    def stop(self, timeout: float = 90) -> int | None:
        """Stops it as an init system does: SIGTERM, then SIGKILL for the helpers that stay.

        Returns the exit status, or None if it was not running.
        """
        if not self.running:
            self.kill()
            return None
        processes.send([self.pid], signal.SIGTERM)
        self.resume()
        return self._wait_exit(timeout)

    def _wait_exit(self, timeout: float) -> int:
        try:
            return self._started().wait(timeout)
        except subprocess.TimeoutExpired:
            raise WaitTimeout(
                f"waited {timeout:g} s for {self.name} to exit\n{self.tail()}"
            ) from None
        finally:
            self.kill()

    def kill(self) -> None:
        if self._process:
            processes.kill_labelled(self.site.label(self.name))
            self._process.kill()
            self._process.wait(30)

    def restart(self) -> None:
        self.stop()
        self.start()

    def pause(self) -> None:
        processes.send(self.pids(), signal.SIGSTOP)

    def resume(self) -> None:
        processes.send(self.pids(), signal.SIGCONT)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.pause()
        try:
            yield
        finally:
            self.resume()

    @contextlib.contextmanager
    def down(self, gracefully: bool = False) -> Iterator[None]:
        """Keeps the service down during the block, and has it ready again afterwards."""
        if gracefully:
            with contextlib.suppress(WaitTimeout):  # An init system also ends with SIGKILL.
                self.stop(timeout=30)
        self.kill()
        try:
            yield
        finally:
            self.start()

    def _started(self) -> subprocess.Popen[bytes]:
        if not self._process:
            raise SandboxError(f"{self.name} was never started")
        return self._process

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._started().pid

    def pids(self) -> list[int]:
        """Returns the main process, its workers and its helpers."""
        return processes.labelled(self.site.label(self.name))

    def worker_pids(self) -> list[int]:
        """Returns the main process's children."""
        return [pid for pid in self.pids() if processes.stat(pid)[1:2] == [str(self.pid)]]

    def cpu_seconds(self) -> float:
        return processes.cpu_seconds(self.pids())

    def log_mark(self) -> int:
        """Returns the present end of the log, for `log(since=...)`."""
        return self.log_path.stat().st_size if self.log_path.exists() else 0

    def log(self, since: int | None = None) -> str:
        """Returns what was logged since a mark, or by default since the latest start."""
        if not self.log_path.exists():
            return ""
        with self.log_path.open("rb") as log:
            log.seek(self._log_start if since is None else since)
            return log.read().decode(errors="replace")

    def wait_logged(
        self, text: str, since: int | None = None, times: int = 1, timeout: float = START_TIMEOUT
    ) -> None:
        wait_until(
            lambda: self.log(since).count(text) >= times, f"{self.name} to log {text!r}", timeout
        )

    def tail(self, lines: int = 30) -> str:
        # Each privsep helper relays pages of its libraries' deprecation warnings.
        telling = [line[:400] for line in self.log().splitlines() if "privsep log:" not in line]
        return "\n".join([f"--- {self.log_path.name}", *telling[-lines:]])
