"""Sign-in at an OpenID Connect provider, and its JWTs as bearer tokens."""
