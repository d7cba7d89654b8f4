keys: [issuer.pub]
signing_key: issuer.key
policies: [policies]
always: [retail, airline]

# The schemas give each argument that a rule reads its type. Which values are acceptable is for the rules to say.
tools:
  retail.calculate: &read {writes: false, scopes: none}
  retail.think: *read
  retail.transfer_to_human_agents: *read
  retail.list_all_product_types: *read
  retail.get_product_details: *read
  retail.find_user_id_by_email: *read
  retail.find_user_id_by_name_zip: *read
  retail.get_user_details:
    <<: *read
    args: &of_user {type: object, required: [user_id], properties: {user_id: &text {type: string}}}
  retail.get_order_details:
    <<: *read
    args: &of_order {type: object, required: [order_id], properties: {order_id: *text}}
  retail.modify_user_address:
    <<: &write {writes: true, scopes: none}
    args: *of_user
  retail.modify_pending_order_address:
    <<: *write
    args: *of_order
  retail.cancel_pending_order:
    <<: *write
    args: {type: object, required: [order_id, reason], properties: {order_id: *text, reason: *text}}
  retail.modify_pending_order_payment:
    <<: *write
    args:
      type: object
      required: [order_id, payment_method_id]
      properties: {order_id: *text, payment_method_id: *text}
  retail.return_delivered_order_items:
    <<: *write
    args:
      type: object
      required: [order_id, item_ids, payment_method_id]
      properties: {order_id: *text, item_ids: &texts {type: array, items: *text}, payment_method_id: *text}
  retail.exchange_delivered_order_items: &swap
    <<: *write
    args:
      type: object
      required: [order_id, item_ids, new_item_ids, payment_method_id]
      properties: {order_id: *text, item_ids: *texts, new_item_ids: *texts, payment_method_id: *text}
  retail.modify_pending_order_items: *swap

  airline.calculate: *read
  airline.think: *read
  airline.transfer_to_human_agents: *read
  airline.list_all_airports: *read
  airline.search_direct_flight: *read
  airline.search_onestop_flight: *read
  airline.get_user_details:
    <<: *read
    args: *of_user
  airline.get_reservation_details:
    <<: *read
    args: &of_reservation {type: object, required: [reservation_id], properties: {reservation_id: *text}}
  airline.cancel_reservation:
    <<: *write
    args: *of_reservation
  airline.book_reservation:
    <<: *write
    args:
      type: object
      required: [user_id, cabin, flights, passengers, payment_methods, total_baggages, nonfree_baggages]
      properties:
        user_id: *text
        cabin: &cabin {enum: [basic_economy, economy, business]}
        flights: &flights
          type: array
          items: {type: object, required: [flight_number, date], properties: {flight_number: *text, date: *text}}
        passengers: &list {type: array}
        payment_methods:
          type: array
          items: {type: object, required: [payment_id], properties: {payment_id: *text}}
        total_baggages: &whole {type: integer, minimum: 0}
        nonfree_baggages: *whole
  airline.update_reservation_flights:
    <<: *write
    args:
      type: object
      required: [reservation_id, flights, payment_id]
      properties: {reservation_id: *text, flights: *flights, payment_id: *text}
  airline.update_reservation_baggages:
    <<: *write
    args:
      type: object
      required: [reservation_id, total_baggages, nonfree_baggages, payment_id]
      properties: {reservation_id: *text, total_baggages: *whole, nonfree_baggages: *whole, payment_id: *text}
  airline.update_reservation_passengers:
    <<: *write
    args: {type: object, required: [reservation_id, passengers], properties: {reservation_id: *text, passengers: *list}}
  airline.send_certificate:
    <<: *write
    args: {type: object, required: [user_id, amount], properties: {user_id: *text, amount: &number {type: number}}}

# A history covers one remit, which here is one conversation. A function can use the facts above it.
facts:
  # Retail
  sign_ins:
    before:
      - retail.get_user_details
      - retail.modify_user_address
      - retail.get_order_details
      - retail.cancel_pending_order
      - retail.modify_pending_order_address
      - retail.modify_pending_order_items
      - retail.modify_pending_order_payment
      - retail.return_delivered_order_items
      - retail.exchange_delivered_order_items
    history: {tools: [retail.find_user_id_by_email, retail.find_user_id_by_name_zip], keep: [result]}
  order_calls:
    before: &order_writes
      - retail.cancel_pending_order
      - retail.modify_pending_order_address
      - retail.modify_pending_order_items
      - retail.modify_pending_order_payment
      - retail.return_delivered_order_items
      - retail.exchange_delivered_order_items
    history:
      tools: &order_tools
        - retail.get_order_details
        - retail.cancel_pending_order
        - retail.modify_pending_order_address
        - retail.modify_pending_order_items
        - retail.modify_pending_order_payment
        - retail.return_delivered_order_items
        - retail.exchange_delivered_order_items
      same: [order_id]
      keep: [args.order_id]
  order:
    before: *order_tools
    function: support_rows:order
    schema:
      type: [object, "null"]
      required: [user_id, status, items, payment_history]
      properties:
        user_id: *text
        status: *text
        items:
          type: array
          items:
            type: object
            required: [item_id, product_id, price]
            properties: {item_id: *text, product_id: *text, price: *number}
        payment_history:
          type: array
          minItems: 1
          items:
            type: object
            required: [payment_method_id, amount]
            properties: {payment_method_id: *text, amount: *number}
  wallet:
    before:
      - retail.modify_pending_order_items
      - retail.modify_pending_order_payment
      - retail.return_delivered_order_items
      - retail.exchange_delivered_order_items
    function: support_rows:wallet
    schema:
      type: object
      additionalProperties: {type: object, required: [source], properties: {source: *text, balance: *number}}
  variants:
    before: [retail.modify_pending_order_items, retail.exchange_delivered_order_items]
    function: support_rows:variants
    schema:
      type: object
      additionalProperties:
        type: object
        additionalProperties:
          type: object
          required: [available, price]
          properties: {available: {type: boolean}, price: *number}

  # Airline
  profile_reads:
    before: &airline_writes
      - airline.book_reservation
      - airline.cancel_reservation
      - airline.update_reservation_flights
      - airline.update_reservation_baggages
      - airline.update_reservation_passengers
      - airline.send_certificate
    history: {tools: [airline.get_user_details], keep: [args.user_id]}
  reservation_calls:
    before: [airline.send_certificate]
    history:
      tools:
        - airline.get_reservation_details
        - airline.cancel_reservation
        - airline.update_reservation_flights
        - airline.update_reservation_baggages
        - airline.update_reservation_passengers
      keep: [args.reservation_id]
  reservation:
    before:
      - airline.cancel_reservation
      - airline.update_reservation_flights
      - airline.update_reservation_baggages
      - airline.update_reservation_passengers
    function: support_rows:reservation
    schema:
      <<: &reservation
        type: object
        required:
          [user_id, origin, destination, flight_type, cabin, flights, passengers, created_at, total_baggages, insurance]
        properties:
          user_id: *text
          origin: *text
          destination: *text
          flight_type: {enum: [one_way, round_trip]}
          cabin: *cabin
          flights:
            type: array
            items:
              type: object
              required: [flight_number, date, origin, destination]
              properties: {flight_number: *text, date: *text, origin: *text, destination: *text}
          passengers: *list
          created_at: *text
          total_baggages: *whole
          insurance: {enum: ["yes", "no"]}
      type: [object, "null"]
  discussed:
    before: [airline.send_certificate]
    function: support_rows:discussed
    schema: {type: object, additionalProperties: *reservation}
  traveller:
    before: *airline_writes
    function: support_rows:traveller
    schema:
      type: [object, "null"]
      required: [membership, payment_methods]
      properties: {membership: {enum: [regular, silver, gold]}, payment_methods: {type: object}}
  flights:
    before:
      - airline.book_reservation
      - airline.cancel_reservation
      - airline.update_reservation_flights
      - airline.send_certificate
    function: support_rows:flights
    schema:
      type: object
      additionalProperties:
        type: object
        required: [origin, destination, status]
        properties: {origin: *text, destination: *text, status: *text}
