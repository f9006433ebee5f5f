"""Executes a shipped notebook through papermill, in a new process of this Python."""

import logging
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from melu_lib.support.resources import resource

# Or glibc hands each large tensor back, and pays for its pages again at every step.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**40), "MALLOC_MMAP_MAX_": "0"}


class Executor:
    """Starts notebooks from any thread, and can stop them all."""

    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._processes: list[psutil.Process] = []

    def execute(
        self,
        notebook: str,
        output: Path,
        parameters: dict[str, Any],
        environment: Mapping[str, str] | None = None,
    ) -> str | None:
        """None on success, or else the cause of the failure."""
        # These take seconds to import, and a finished run does without them.
        import papermill
        from jupyter_client.kernelspec import KernelSpec
        from jupyter_client.manager import AsyncKernelManager

        owner = self
        # -P keeps the working folder, and a user's own random.py, off the path.
        launch = [
            sys.executable,
            "-P",
            "-m",
            "ipykernel",  # Its launcher drops a PYTHONPATH that is the working folder.
            "-f",
            "{connection_file}",
        ]
        launch += [
            "--HistoryManager.enabled=False",
            "--InteractiveShell.ignore_cwd=True",
            "--log-level=ERROR",
        ]

        class Manager(AsyncKernelManager):
            @property
            def kernel_spec(self) -> KernelSpec:
                return KernelSpec(argv=launch, language="python")

            async def _async_launch_kernel(
                self, kernel_cmd: list[str], **options: Any
            ) -> None:
                options["env"] = _KEEP_MEMORY | options["env"] | dict(environment or {})
                await super()._async_launch_kernel(kernel_cmd, **options)
                owner._adopt(psutil.Process(self.provisioner.pid))  # type: ignore[union-attr]

            async def _async_interrupt_kernel(self) -> None:
                """Skipped: it can make a finished process print a traceback."""

        if self._stopped.is_set():
            return "stopped"
        logging.getLogger("papermill").setLevel(logging.CRITICAL)
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            # papermill treats both paths as format strings.
            paths = [
                str(path).replace("{", "{{").replace("}", "}}")
                for path in (resource(f"notebooks/{notebook}"), output)
            ]
            papermill.execute_notebook(
                *paths,
                parameters,
                progress_bar=False,
                start_timeout=300,
                kernel_manager_class=Manager,
            )
        except papermill.PapermillExecutionError as error:
            return f"{error.ename}: {error.evalue}"
        except Exception as error:  # A dead process, a full disk: the other jobs go on.
            return f"{type(error).__name__}: {error}"
        return None

    def stop(self) -> None:
        self._stopped.set()
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _adopt(self, process: psutil.Process) -> None:
        self._processes.append(process)
        if self._stopped.is_set():
            self.stop()
