"""The client's methods for messages."""

from felix_broker.client.answers import Message, Page, Sent
from felix_broker.client.connection import Connection
from felix_broker.client.texts import text_argument


class MailMethods(Connection):
    @property
    def unread(self) -> int:
        """How many messages were unread at the latest answer, a heartbeat's included."""
        return self._channel.unread

    async def message_send(
        self, to: str, body: str, reply_to: int | None = None, *, posing_as: str | None = None
    ) -> Sent:
        """`to` is a name, `role:ROLE` or `*`. `posing_as` is a sender that a model named: it is only logged."""
        text = await text_argument(self._channel, "body", body)
        return Sent(await self.call("message_send", to=to, reply_to=reply_to, sender=posing_as, **text))

    async def message_ask(
        self, to: str, body: str, wait_s: float = 60, *, mark_read: bool = True, posing_as: str | None = None
    ) -> Sent:
        """Sends a question and waits for its `reply`. If that is None, a later one lands in the inbox."""
        text = await text_argument(self._channel, "body", body)
        sent = Sent(await self.call("message_send", to=to, ask=True, sender=posing_as, **text))
        replies = (await self.call("message_reply", message=sent.id, wait_s=wait_s))["reply"]
        await self._load(replies, "body")
        if replies:
            sent.reply = Message(replies[0])
            if mark_read:
                await self.message_mark_read(message=sent.reply.id)
        return sent

    async def message_read(
        self, after: int | None = None, wait_s: float = 0, *, limit: int | None = None
    ) -> Page[Message]:
        """Unread mail, oldest first. It stays unread until you pass the page's `cursor` back as `after`."""
        if after:
            await self.message_mark_read(through=after)
        answer = await self.call("message_read", after=after, wait_s=wait_s, limit=limit)
        await self._load(answer["messages"], "body")
        return Page.of(map(Message, answer["messages"]), answer["cursor"])

    async def message_mark_read(self, through: int | None = None, *, message: int | None = None) -> None:
        """Marks all mail up to a cursor as read, or one message."""
        await self.call("message_mark_read", through=through, message=message)
