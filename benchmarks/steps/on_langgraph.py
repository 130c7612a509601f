"""A LangGraph agent with a synced SQLite checkpoint. Each line that it reads is a task, and it prints each answer."""

import json
import sys
import uuid

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from tool import look_up

with SqliteSaver.from_conn_string(sys.argv[1]) as checkpoints:
    agent = create_agent(ChatOpenAI(model="scripted"), [look_up], checkpointer=checkpoints)
    for task in sys.stdin:
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 10_000}
        state = agent.invoke({"messages": [("user", task)]}, config, durability="sync")
        print(json.dumps(state["messages"][-1].content), flush=True)
