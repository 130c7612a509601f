"""Agno's server, with one agent whose sessions are in SQLite. It prints its port."""

import socket
import sys

import uvicorn
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from agno.os import AgentOS

store = SqliteDb(db_file=sys.argv[1])
agent = Agent(id="bench", model=OpenAIChat(id="scripted"), db=store, add_history_to_context=True, telemetry=False)
app = AgentOS(agents=[agent], telemetry=False).get_app()
listener = socket.create_server(("127.0.0.1", 0), backlog=2_048)
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"port {listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
