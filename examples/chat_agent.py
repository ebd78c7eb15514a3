"""Send an agent two messages at once, and kill it in the middle of its first reply."""

import tempfile

import trio

from actorhost import ObjectResetError, open_host
from objects.chat_agent import ChatAgent, Retraction
from objects.fakes import FakeAssistant

MESSAGES = {"message-1": "Where is order-1?", "message-2": "Thanks!"}


async def show_reply(chat: ChatAgent, id: str) -> None:
    print("agent: ", end="")
    async for piece in chat.watch(id):
        print("[cut off, and taken back]\nagent: " if isinstance(piece, Retraction) else piece, end="", flush=True)
    print()


async def main(directory: str) -> None:
    async with open_host(directory, [ChatAgent], env=FakeAssistant(latency=0.2)) as host:
        chat = host.get(ChatAgent, "chat-1")
        for id, text in MESSAGES.items():
            await chat.send(id, text)
            print(f"user:  {text}")

        try:
            async for token in chat.watch("message-1"):
                print(f"agent: {token}")
                await host.kill(chat)
        except ObjectResetError:
            print("-- the object is killed, and the client watches again from the start --")
        for id in MESSAGES:
            await show_reply(chat, id)

        print("\nthe history holds whole messages only, in order:")
        for message in await chat.history():
            calls = "".join(f"[{call.name} {call.argument}]" for call in message.calls)
            print(f"  {message.role + ':':<10} {message.text}{calls}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        trio.run(main, directory)
