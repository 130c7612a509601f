"""A service's agent card."""

from a2a import types

from agents_run.serving.a2a import ONE_TASK_A_MESSAGE
from felix_gateway.a2a.messages import INPUT_MODES, OUTPUT_MODES

_UNTOLD = "An agent served by felix-agents. Ask for this card with your token to learn what it is for."


def card_for(service: str, url: str, goal: str | None) -> types.AgentCard:
    """`goal` is None for a stranger, whose card is made from the request alone."""
    description = _UNTOLD if goal is None else goal or f"The service {service}."
    bearer = types.HTTPAuthSecurityScheme(scheme="Bearer", description="A key, or another token of this gateway's.")
    once = types.AgentExtension(uri=ONE_TASK_A_MESSAGE, description="A message that is sent again is done only once.")
    return types.AgentCard(
        name=service,
        description=description,
        version="1",
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
            for binding in ("JSONRPC", "HTTP+JSON")
        ],
        capabilities=types.AgentCapabilities(
            streaming=True, push_notifications=False, extended_agent_card=True, extensions=[once]
        ),
        security_schemes={"bearer": types.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[types.SecurityRequirement(schemes={"bearer": types.StringList()})],
        default_input_modes=INPUT_MODES,
        default_output_modes=OUTPUT_MODES,
        skills=[types.AgentSkill(id=service, name=service, description=description, tags=[service])],
    )
