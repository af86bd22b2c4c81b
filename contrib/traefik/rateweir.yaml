# Rateweir for Traefik. Put this file in the file provider's directory, and give each router to be
# limited the middleware rateweir@file. After a middleware that checks who the client is and sets
# X-User, name rateweir-user@file instead.
#
# Traefik cannot fail open: while the daemon is down, these routers answer 500.

http:
  middlewares:
    rateweir:
      chain:
        middlewares: [rateweir-no-user, rateweir-user]

    rateweir-user:
      chain:
        middlewares: [rateweir-prepare, rateweir-ask, rateweir-tidy]

    # Unless the site has set it, it is the client's own word.
    rateweir-no-user:
      headers:
        customRequestHeaders:
          X-User: ""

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
        # Traefik 3 calls the option deprecated, yet asks for it: without it, their clients count as one.
        trustForwardHeader: true
        maxResponseBodySize: 65536 # remove this line for a Traefik before 3.6.9

    # The token is not for the application.
    rateweir-tidy:
      headers:
        customRequestHeaders:
          X-Rateweir-Token: ""
