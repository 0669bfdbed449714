import json
import subprocess
import sys
import threading
import time

import psutil
import pytest

from kmae import InputError
from kmae.runtime import lock
from kmae.runtime.lock import FolderLock


@pytest.fixture(autouse=True)
def quick_beats(monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.02)
    monkeypatch.setattr(lock, "SILENCE_SECONDS", 1.0)


def test_a_process_here_holds_the_folder_until_it_dies(tmp_path):
    other = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    theirs = FolderLock(tmp_path)
    theirs._owner |= {"process": other.pid, "began": lock._start_of(psutil.Process(other.pid))}
    theirs._write("x")
    with pytest.raises(InputError, match=f"in use by process {other.pid}"), FolderLock(tmp_path).held():
        pass
    assert list(tmp_path.iterdir()) == [theirs.path]
    other.communicate(b"\n")
    with FolderLock(tmp_path).held() as ours:
        assert list(tmp_path.iterdir()) == [ours.path]
    assert not list(tmp_path.iterdir())


def test_another_machine_holds_it_while_its_lock_beats(tmp_path, monkeypatch):
    theirs = FolderLock(tmp_path)
    theirs._owner["machine"] = "elsewhere"
    with theirs.held():
        monkeypatch.setattr(lock, "SILENCE_SECONDS", 60.0)
        with pytest.raises(InputError, match="on elsewhere"), FolderLock(tmp_path).held():
            pass
        theirs.check()


def test_a_silent_machine_is_waited_out_and_learns_that_it_was(tmp_path):
    theirs = FolderLock(tmp_path)
    theirs.path.write_text(json.dumps({"machine": "elsewhere", "process": 1, "began": 0}))
    with FolderLock(tmp_path).held():
        beating = threading.Thread(target=theirs._beat)
        beating.start()
        time.sleep(0.1)
        theirs._released.set()
        beating.join()
        with pytest.raises(InputError, match="taken over"):
            theirs.check()
