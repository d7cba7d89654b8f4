name: team
policies: [policies]
always: [pay, clock]
