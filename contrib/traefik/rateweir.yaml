# Rateweir for Traefik. Put this file in the file provider's directory, and give each router to be
# limited the middleware rateweir@file.
#
# Traefik cannot fail open: while the daemon is down, these routers answer 500.

http:
  middlewares:
    rateweir:
      chain:
        middlewares: [rateweir-prepare, rateweir-ask, rateweir-tidy]

    # forwardAuth would pass these on as they came through a trusted proxy, from the client.
    rateweir-prepare:
      headers:
        customRequestHeaders:
          X-Forwarded-Host: ""
          X-Forwarded-Method: ""
          X-Forwarded-Uri: ""
          # With listen.token_file:
          # X-Rateweir-Token: THE-TOKEN

    rateweir-ask:
      forwardAuth:
        address: http://127.0.0.1:7380/v1/auth # listen.http of the policy
        # Keeps the X-Forwarded-For of the proxies in the entry point's forwardedHeaders.trustedIPs.
        trustForwardHeader: true

    # The token is not for the application.
    rateweir-tidy:
      headers:
        customRequestHeaders:
          X-Rateweir-Token: ""
