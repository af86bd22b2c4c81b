openapi: 3.1.0
info:
  title: Rateweir admin API
  version: "1"
  license: {name: MIT, identifier: MIT}
  description: |
    Served on `listen.api`. A change is on disk when its call returns, and reaches the rest of a
    fleet within a second. A call that gets a 4xx has changed nothing. Any call may be repeated.
servers:
  - url: http://127.0.0.1:7384
security:
  - token: []

paths:
  /v1/customers:
    get:
      operationId: listCustomers
      summary: The customers and members that the API has added or changed
      description: The order is arbitrary. A page may be empty, and an item may come twice.
      parameters:
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [customers, next_cursor]
                additionalProperties: false
                properties:
                  customers: {type: array, items: {$ref: "#/components/schemas/Described"}}
                  next_cursor: {$ref: "#/components/schemas/NextCursor"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}

  /v1/customers/{id}:
    parameters:
      - $ref: "#/components/parameters/id"
    get:
      operationId: getCustomer
      summary: What the policy and the API say of a customer or a member
      responses:
        "200": {$ref: "#/components/responses/Described"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
    put:
      operationId: putCustomer
      summary: Adds a customer or a member, or replaces all that the API has said of it
      requestBody: {$ref: "#/components/requestBodies/Terms"}
      responses:
        "200": {$ref: "#/components/responses/Described"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "503": {$ref: "#/components/responses/Unavailable"}
    patch:
      operationId: patchCustomer
      summary: Changes the fields, attributes and limits that are given; null removes one
      requestBody: {$ref: "#/components/requestBodies/Terms"}
      responses:
        "200": {$ref: "#/components/responses/Described"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Unavailable"}
    delete:
      operationId: deleteCustomer
      summary: Forgets what the API has said of it. Its usage stays, for the last invoice
      responses:
        "200":
          description: It is deleted.
          content:
            application/json:
              schema:
                type: object
                required: [id, named_by, still_listed]
                additionalProperties: false
                properties:
                  id: {type: string}
                  named_by: {type: string}
                  still_listed: {type: boolean, description: The policy or its file has it too.}
                  warning: {$ref: "#/components/schemas/Warning"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/customers/{id}/credits:
    parameters:
      - $ref: "#/components/parameters/id"
    post:
      operationId: giveCredit
      summary: Tops a limit up until its present period ends
      parameters:
        - name: Idempotency-Key
          in: header
          description: Needed unless the body has `idempotency_key`.
          schema: {type: string, minLength: 1, maxLength: 255}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [amount]
              additionalProperties: false
              properties:
                amount: {type: integer, minimum: 1, maximum: 1000000000000000}
                limit: {type: string, description: Needed if the customer has several quotas.}
                idempotency_key: {type: string, minLength: 1, maxLength: 255}
      responses:
        "200":
          description: The credit, which is given once for each idempotency key of a customer.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Credit"
                required: [customer, repeated]
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/usage:
    get:
      operationId: getUsage
      summary: What one customer has used, or all of them
      parameters:
        - name: attributes
          in: query
          description: Such as `org=acme`. Without any, all keys are listed.
          style: form
          explode: true
          schema: {type: object, additionalProperties: {type: string}}
        - name: period
          in: query
          schema: {enum: [current, previous], default: current}
        - name: limit
          in: query
          description: The name of one limit.
          schema: {type: string}
        - name: page_size
          in: query
          schema: {type: integer, minimum: 1, maximum: 1000, default: 500}
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: One page, in the order of the keys. It may be short or empty before the last.
          content:
            application/json:
              schema:
                type: object
                required: [period, usage, next_cursor]
                additionalProperties: false
                properties:
                  period: {enum: [current, previous]}
                  usage: {type: array, items: {$ref: "#/components/schemas/Usage"}}
                  allowances:
                    description: On the first page of one customer's current usage.
                    type: array
                    items: {$ref: "#/components/schemas/Allowance"}
                  next_cursor: {$ref: "#/components/schemas/NextCursor"}
                  warning: {$ref: "#/components/schemas/Warning"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "409": {$ref: "#/components/responses/Conflict"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/bans:
    get:
      operationId: listBans
      summary: The bans in force
      description: The order is arbitrary. A page may be empty, and an item may come twice.
      parameters:
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [bans, next_cursor]
                additionalProperties: false
                properties:
                  bans: {type: array, items: {$ref: "#/components/schemas/Ban"}}
                  next_cursor: {$ref: "#/components/schemas/NextCursor"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}

  /v1/bans/{address}:
    parameters:
      - name: address
        in: path
        required: true
        description: An address, or a prefix such as 192.0.2.0/24.
        schema: {type: string}
    get:
      operationId: getBan
      summary: The ban that refuses an address, which may be on a wider prefix
      responses:
        "200": {$ref: "#/components/responses/Ban"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
    put:
      operationId: putBan
      summary: Bans an address or a prefix
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                for: {type: string, default: 1h, examples: [10min, 7d, forever]}
                owner: {type: string, default: manual}
      responses:
        "200": {$ref: "#/components/responses/Ban"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "409": {$ref: "#/components/responses/Conflict"}
        "503": {$ref: "#/components/responses/Unavailable"}
    delete:
      operationId: deleteBan
      summary: Lifts every owner's ban on it, or one owner's
      parameters:
        - {name: owner, in: query, schema: {type: string}}
      responses:
        "200":
          description: It is lifted.
          content:
            application/json:
              schema:
                type: object
                required: [prefix]
                additionalProperties: false
                properties:
                  prefix: {type: string}
                  still_under: {$ref: "#/components/schemas/Ban"}
                  warning: {$ref: "#/components/schemas/Warning"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Unavailable"}

components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      description: The content of `listen.api_token_file`.

  parameters:
    id:
      name: id
      in: path
      required: true
      description: |
        A customer's name. Under `customers.account` it is an account's, and a member is written
        with its attribute, as in `api_key=KEY` or `user=ann`. A key can be given as `sha256:` and
        its digest, which is how replies show it.
      schema: {type: string, maxLength: 4096}
    cursor:
      name: cursor
      in: query
      description: The `next_cursor` of the page before.
      schema: {type: string}

  requestBodies:
    Terms:
      content:
        application/json:
          schema:
            type: object
            description: The other fields of a reply may be sent back, and are ignored.
            properties:
              tier: {type: [string, "null"]}
              attributes:
                description: Given to each of its requests. A member's name its account.
                type: [object, "null"]
                additionalProperties: {type: [string, "null"], minLength: 1, maxLength: 1024}
              limits:
                description: Rates of its own, by the names of the policy's limits.
                type: [object, "null"]
                maxProperties: 64
                additionalProperties:
                  oneOf: [{$ref: "#/components/schemas/Rate"}, {type: "null"}]
              month_starts_on: {type: [integer, "null"], minimum: 1, maximum: 31}

  responses:
    Described:
      description: The customer or the member as it now is.
      content: {application/json: {schema: {$ref: "#/components/schemas/Described"}}}
    Ban:
      description: The ban.
      content: {application/json: {schema: {$ref: "#/components/schemas/Ban"}}}
    Invalid:
      description: A field is wrong.
      content: {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}
    NotFound:
      description: There is no such customer or ban.
      content: {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}
    Conflict:
      description: It goes against the policy, or against an earlier call.
      content: {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}
    Unauthorized:
      description: The token is missing or wrong.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Unavailable:
      description: The disk or Redis has failed. A change may be in force; repeat the call.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}

  schemas:
    Error:
      type: object
      required: [error]
      properties:
        error: {type: string}
    Refusal:
      type: object
      required: [error, field]
      additionalProperties: false
      properties:
        error: {type: string}
        field: {type: string, examples: [tier, limits.quota]}
    Warning:
      type: string
      description: The call has succeeded, but somebody should know this.
    NextCursor:
      type: [string, "null"]
      description: Null on the last page.
    Time:
      type: string
      format: date-time
    Rate:
      oneOf:
        - {type: string, examples: [5000/month, unlimited]}
        - {type: integer, minimum: 0, description: For a limit with `in_flight`.}
        - type: object
          required: [rate]
          additionalProperties: false
          properties:
            rate: {type: string}
            burst: {type: integer, minimum: 1}
    Tier:
      type: [string, "null"]
      description: Null if it has none, and its requests are anonymous.
    TierFrom:
      enum: [command, policy, default, null]
    Texts:
      type: object
      additionalProperties: {type: string}
    Described:
      oneOf:
        - $ref: "#/components/schemas/Customer"
        - $ref: "#/components/schemas/Member"
    Customer:
      type: object
      required: [id, named_by, attributes, tier, tier_from, limits, month_starts_on]
      additionalProperties: false
      properties:
        id: {type: string}
        named_by: {type: string, description: The attribute of which `id` is a value.}
        attributes: {$ref: "#/components/schemas/Texts"}
        tier: {$ref: "#/components/schemas/Tier"}
        tier_from: {$ref: "#/components/schemas/TierFrom"}
        limits: {type: object, additionalProperties: {$ref: "#/components/schemas/Rate"}}
        month_starts_on: {type: integer, minimum: 1, maximum: 31}
        credits:
          description: Those that count now. A list of customers leaves them out.
          type: array
          items: {$ref: "#/components/schemas/Credit"}
        warning: {$ref: "#/components/schemas/Warning"}
    Member:
      type: object
      required: [id, named_by, attributes]
      additionalProperties: false
      properties:
        id: {type: string}
        named_by: {type: string}
        attributes: {$ref: "#/components/schemas/Texts"}
        account:
          type: object
          required: [id, tier, tier_from]
          additionalProperties: false
          properties:
            id: {type: string}
            tier: {$ref: "#/components/schemas/Tier"}
            tier_from: {$ref: "#/components/schemas/TierFrom"}
        warning: {$ref: "#/components/schemas/Warning"}
    Credit:
      type: object
      required: [limit, amount, idempotency_key, given_at, expires_at]
      additionalProperties: false
      properties:
        customer: {type: string}
        limit: {type: string}
        amount: {type: integer}
        idempotency_key: {type: string}
        given_at: {$ref: "#/components/schemas/Time"}
        expires_at:
          description: Null if the limit no longer holds the customer to a rate.
          oneOf: [{$ref: "#/components/schemas/Time"}, {type: "null"}]
        repeated: {type: boolean, description: An earlier call had this key.}
        warning: {$ref: "#/components/schemas/Warning"}
    Usage:
      type: object
      required: [key, limit, used, period_start, period_end]
      additionalProperties: false
      properties:
        key: {$ref: "#/components/schemas/Texts"}
        limit: {type: string}
        used:
          description: The cost of the requests that went ahead, as settled and less refunds.
          type: integer
          minimum: 0
        period_start: {$ref: "#/components/schemas/Time"}
        period_end: {$ref: "#/components/schemas/Time"}
    Allowance:
      description: Where a limit stands now. An unlimited one has only the first three.
      type: object
      required: [key, limit, rate]
      additionalProperties: false
      properties:
        key: {$ref: "#/components/schemas/Texts"}
        limit: {type: string}
        rate: {type: string}
        quota: {type: integer, description: With the credits.}
        credit: {type: integer}
        used: {type: integer, description: A window counts a settled cost even past the quota.}
        remaining: {type: integer}
        percent_used: {type: integer, minimum: 0, maximum: 100, description: "Rounded down, and 100 past the quota."}
        reset: {type: number, description: Seconds until the allowance is whole again.}
    Ban:
      type: object
      required: [prefix, expires_in, reason, owners]
      additionalProperties: false
      properties:
        prefix: {type: string}
        expires_in: {type: [number, "null"], description: "Seconds, or null for ever."}
        reason: {type: string, description: The owner of the longest ban.}
        owners:
          type: array
          items:
            type: object
            required: [owner, expires_in]
            additionalProperties: false
            properties:
              owner: {type: string}
              expires_in: {type: [number, "null"]}
        warning: {$ref: "#/components/schemas/Warning"}
