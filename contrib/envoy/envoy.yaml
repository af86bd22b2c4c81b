# Rateweir for Envoy 1.33 or later: a whole configuration, whose three marked parts go into your
# own. The policy needs `listen: {grpc: 127.0.0.1:7381}`.

static_resources:
  listeners:
    - address:
        socket_address: {address: 127.0.0.1, port_value: 10000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: site
                # Without this, a client chooses its own address with X-Forwarded-For.
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - name: site
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: application}
                      # Part 1. Without INCLUDE, a route with rate_limits of its own would skip these.
                      # The stage keeps those of the route for the filter that they were meant for.
                      typed_per_filter_config:
                        rateweir:
                          "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                          vh_rate_limits: INCLUDE
                      rate_limits:
                        # One descriptor with every attribute: the policy does the matching.
                        - stage: 7
                          actions:
                            - remote_address: {}
                            - request_headers: {header_name: ":method", descriptor_key: method}
                            - request_headers: {header_name: ":authority", descriptor_key: host}
                            - request_headers: {header_name: ":path", descriptor_key: path}
                            # Without skip_if_absent, leaving the header out would skip the limit.
                            - request_headers:
                                header_name: x-api-key
                                descriptor_key: api_key
                                skip_if_absent: true
                            # For attributes from a JWT.
                            - request_headers:
                                header_name: authorization
                                descriptor_key: authorization
                                skip_if_absent: true
                        # Settlement. Envoy sends this only for a request that was given a ticket.
                        - stage: 7
                          apply_on_stream_done: true
                          actions:
                            - metadata:
                                descriptor_key: rateweir_ticket
                                metadata_key:
                                  key: envoy.filters.http.ratelimit
                                  path: [{key: rateweir_ticket}]
                            - extension:
                                name: envoy.rate_limit_descriptors.expr
                                typed_config:
                                  "@type": type.googleapis.com/envoy.extensions.rate_limit_descriptors.expr.v3.Descriptor
                                  descriptor_key: status
                                  text: response.code
                                  skip_if_error: true
                http_filters:
                  # Part 2. Before the router.
                  - name: rateweir
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: site
                      stage: 7
                      timeout: 0.25s
                      failure_mode_deny: false # the site stays up without the daemon
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: rateweir}
                          # With listen.token_file:
                          # initial_metadata: [{key: x-rateweir-token, value: THE-TOKEN}]
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    # Part 3.
    - name: rateweir
      connect_timeout: 0.25s
      # Past these, 1,024 by default, Envoy lets requests through without asking.
      circuit_breakers:
        thresholds: [{max_requests: 32768, max_pending_requests: 32768}]
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
      load_assignment:
        cluster_name: rateweir
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 7381}

    - name: application
      load_assignment:
        cluster_name: application
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8080}
