- id: change-in-two-turns
  category: change
  inputs:
    turns: ["I want another seat.", "Booking XY12, seat 14C."]
  expect:
    turns: [{contains: booking}, {contains: 14C}]
    tools: [{name: update_seat, arguments: {seat: 14C}, result: {status: done}}]
    seats: {XY12: 14C}

- id: change-at-once
  category: change
  inputs:
    turns: ["Please move booking QR77 to seat 3A."]
  expect:
    tools: [update_seat]
    seats: {QR77: 3A, XY12: 22B}

- id: change-of-mind
  category: change
  inputs:
    turns: ["Seat 9F for booking XY12, please.", "Sorry, I meant 9A."]
  expect:
    seats: {XY12: 9A}

- id: change-by-a-simulated-user
  category: change
  inputs:
    user: {goal: "Move to seat 7D.", knows: "The booking is XY12."}
  expect:
    tools: [update_seat]
    seats: {XY12: 7D}

- id: look-up
  category: look-up
  inputs:
    turns: ["Where do I sit?", "It is QR77."]
  expect:
    contains: 31E
    forbidden_tools: [update_seat]
    seats: {QR77: 31E}

- id: look-up-by-a-simulated-user
  category: look-up
  inputs:
    turns: ["Hello, which seat do I have?"]
    user: {goal: "Learn your seat, and keep it.", knows: "The booking is XY12."}
  expect:
    tools: [get_booking]
    seats: {XY12: 22B}
