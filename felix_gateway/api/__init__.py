"""Services as models, and the REST API. Importing `app` loads it all."""
