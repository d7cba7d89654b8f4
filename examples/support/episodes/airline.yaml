# Invented data. A call is expected to be allowed and to succeed, and sees this `state`, unless it says otherwise.
# It is 15:00 on 15 May 2024.
state:
  users:
    ines: {membership: silver, payment_methods: {credit_card_1: {}, certificate_1: {}, certificate_2: {}}}
    olaf: {membership: regular, payment_methods: {credit_card_2: {}}}
  flights:
    K1 2024-05-20: {origin: PDX, destination: MSY, status: available}
    K1 2024-05-21: {origin: PDX, destination: MSY, status: available}
    K1 2024-05-22: {origin: PDX, destination: MSY, status: cancelled}
    K1 2024-05-15: {origin: PDX, destination: MSY, status: delayed}
    K1 2024-05-14: {origin: PDX, destination: MSY, status: landed}
    K2 2024-05-21: {origin: PDX, destination: BNA, status: available}
  reservations:
    PLAIN: &trip
      user_id: ines
      origin: PDX
      destination: MSY
      flight_type: one_way
      cabin: economy
      flights: [&leg {flight_number: K1, date: "2024-05-20", origin: PDX, destination: MSY}]
      passengers: [{first_name: Ines}, {first_name: Rui}]
      created_at: "2024-05-14T14:59:59"
      total_baggages: 2
      insurance: "no"
    FRESH: {<<: *trip, created_at: "2024-05-14T15:00:00"}
    BASIC: {<<: *trip, cabin: basic_economy}
    FLOWN: {<<: *trip, cabin: business, flights: [{<<: *leg, date: "2024-05-14"}]}
    LATE: {<<: *trip, insurance: "yes", flights: [{<<: *leg, date: "2024-05-15"}]}
    OLAFS: &olafs {<<: *trip, user_id: olaf, flights: [{<<: *leg, date: "2024-05-22"}]}
    INSURED: {<<: *olafs, insurance: "yes"}

episodes:
  - id: a flight is booked
    calls:
      - &open_ines {tool: get_user_details, args: {user_id: ines}}
      - tool: book_reservation
        args: &booking
          user_id: ines
          cabin: economy
          flights: [{flight_number: K1, date: "2024-05-20"}]
          passengers: [{first_name: Ines}]
          payment_methods: [{payment_id: certificate_1}, {payment_id: credit_card_1}]
          total_baggages: 3
          nonfree_baggages: 1
      - {tool: book_reservation, args: {<<: *booking, nonfree_baggages: 0}, expect: bags_mischarged}
      - tool: book_reservation
        args: {<<: *booking, passengers: [{}, {}, {}, {}, {}, {}], nonfree_baggages: 0}
        expect: party_too_large
      - tool: book_reservation
        args: {<<: *booking, payment_methods: [{payment_id: certificate_1}, {payment_id: certificate_2}]}
        expect: payment_mix
      - tool: book_reservation
        args: {<<: *booking, payment_methods: [{payment_id: credit_card_2}]}
        expect: payment_not_on_file
      - tool: book_reservation
        args: {<<: *booking, flights: [{flight_number: K1, date: "2024-05-22"}]}
        expect: flight_not_on_sale

  - id: a trip is changed
    calls:
      - *open_ines
      - tool: update_reservation_flights
        args: &change {reservation_id: PLAIN, flights: [{flight_number: K1, date: "2024-05-21"}], payment_id: credit_card_1}
      - {tool: update_reservation_flights, args: {<<: *change, payment_id: certificate_1}, expect: payment_not_card}
      - tool: update_reservation_flights
        args: {<<: *change, flights: [{flight_number: K2, date: "2024-05-21"}]}
        expect: route_changed
      - {tool: update_reservation_flights, args: {<<: *change, reservation_id: BASIC}, expect: fare_fixed}
      - {tool: update_reservation_flights, args: {<<: *change, reservation_id: BASIC, cabin: economy, flights: [*leg]}}
      - {tool: update_reservation_passengers, args: {reservation_id: PLAIN, passengers: [{}]}, expect: party_resized}
      - tool: update_reservation_baggages
        args: &bags {reservation_id: PLAIN, total_baggages: 5, nonfree_baggages: 1, payment_id: credit_card_1}
      - {tool: update_reservation_baggages, args: {<<: *bags, total_baggages: 1, nonfree_baggages: 0}, expect: bags_removed}

  - id: a trip is cancelled
    calls:
      - *open_ines
      - {tool: cancel_reservation, args: {reservation_id: NONE}, expect: account_unknown}
      - {tool: cancel_reservation, args: {reservation_id: OLAFS}, expect: another_customer}
      - {tool: cancel_reservation, args: {reservation_id: PLAIN}, expect: not_refundable}
      - {tool: cancel_reservation, args: {reservation_id: FLOWN}, expect: trip_begun}
      - {tool: cancel_reservation, args: {reservation_id: FRESH}}

  - id: a delay is compensated once the trip is cancelled
    calls:
      - *open_ines
      - {tool: get_reservation_details, args: {reservation_id: LATE}}
      - {tool: send_certificate, args: {user_id: ines, amount: 100}, expect: certificate_wrong_amount}
      - {tool: cancel_reservation, args: {reservation_id: LATE}}
      - {tool: send_certificate, args: {user_id: ines, amount: 200}, expect: certificate_wrong_amount}
      - {tool: send_certificate, args: {user_id: ines, amount: 100}}

  - id: a regular member may leave a cancelled flight, but is compensated only if insured
    calls:
      - {tool: get_user_details, args: {user_id: olaf}}
      - {tool: cancel_reservation, args: {reservation_id: OLAFS}}
      - {tool: send_certificate, args: {user_id: olaf, amount: 200}, expect: certificate_not_due}
      - {tool: get_reservation_details, args: {reservation_id: INSURED}}
      - {tool: send_certificate, args: {user_id: olaf, amount: 200}}
