"""Signing in to a cloud without a key."""

from agents_run.manifest.providers import api_key, from_environment, vendor_of
from agents_run.manifest.schema import AgentSpec


def uses_cloud_credentials(spec: AgentSpec) -> bool:
    """Without a key, Google Cloud and AWS have their own ways to sign in. Nothing is asked of the network here."""
    if spec.api_key_env or api_key(spec):
        return False
    if vendor_of(spec) == "bedrock":
        from agents_run.model.bedrock import has_credentials

        return has_credentials()
    named = any(map(from_environment, ("GOOGLE_CLOUD_PROJECT", "GOOGLE_APPLICATION_CREDENTIALS")))
    return named and vendor_of(spec) == "google-cloud"
