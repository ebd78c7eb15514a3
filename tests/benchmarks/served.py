"""The objects that the network rows serve."""

from starlette.responses import Response

from actorhost import DurableObject


class Counter(DurableObject):
    async def read(self):
        return self.ctx.storage.kv.get("n", 0)

    async def add(self):
        total = self.ctx.storage.kv.get("n", 0) + 1
        self.ctx.storage.kv.put("n", total)
        return total

    async def fetch(self, request):
        total = self.ctx.storage.kv.get("n", 0)
        if request.path_params["path"] == "add":
            total += 1
            self.ctx.storage.kv.put("n", total)
        return Response(str(total))


class Room(DurableObject):
    async def web_socket_message(self, ws, message):
        self.ctx.storage.kv.put("last", message)
        for listener in self.ctx.get_web_sockets():
            listener.send(message)
