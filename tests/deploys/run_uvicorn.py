"""The command `uvicorn`, except that its supervisor does not ping workers that are running.

A ping that is sent as a worker exits is waited for until the timeout. That has to be long, since it also bounds a
worker's start on a slow machine.
"""

import uvicorn
from uvicorn.supervisors.multiprocess import Process

if __name__ == "__main__":
    Process.ping = lambda self, timeout: True
    uvicorn.main()
