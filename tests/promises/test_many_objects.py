import subprocess
import sys


def test_many_more_objects_than_descriptors_are_written_and_read_back(pytestconfig, tmp_path):
    command = [sys.executable, "-m", "tests.promises.many_objects", tmp_path, "2000"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)

    assert (done.stdout, done.stderr) == ("2000 right, 2000 listed\n", "")
