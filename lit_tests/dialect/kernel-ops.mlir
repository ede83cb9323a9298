// Every op of kernel IR, and each rule that its verifier adds to the types.
// RUN: vyre-opt %s --split-input-file --verify-diagnostics --cse | FileCheck %s

// Only what is pure, or reads with no write between, is merged.
// CHECK-LABEL: func.func @every_op
// CHECK-COUNT-2: vyre.shared
// CHECK: %[[X:.*]] = "vyre.fetch"
// CHECK-NOT: vyre.fetch
// CHECK: %[[Y:.*]] = "vyre.read"
// CHECK-NOT: vyre.read
// CHECK: "vyre.swap_if"({{.*}}, %[[X]], %[[Y]])
// CHECK: vyre.read
// CHECK-COUNT-2: vyre.vote
func.func @every_op(%on: i1, %real: f32) -> f32 {
  %b = "vyre.binding"() {buffer = "b", role = "input", bytes = 16, slot = 0} : () -> !vyre.words
  %s = "vyre.shared"() {count = 4} : () -> !vyre.words
  %t = "vyre.shared"() {count = 4} : () -> !vyre.words
  %n = "vyre.extent"(%b) {unit = 4} : (!vyre.words) -> i32
  %lane = "vyre.lane"() : () -> i32
  %group = "vyre.group"() {axis = 0} : () -> i32
  %grid = "vyre.grid"() {axis = 1} : () -> i32
  %launched = "vyre.launched"() {axis = 2} : () -> i32
  %p = "vyre.parameter"() {slot = 0} : () -> i32
  %x = "vyre.fetch"(%b, %n, %on) : (!vyre.words, i32, i1) -> i32
  "vyre.write"(%s, %lane, %on, %x) : (!vyre.words, i32, i1, i32) -> ()
  %x2 = "vyre.fetch"(%b, %n, %on) : (!vyre.words, i32, i1) -> i32
  %y = "vyre.read"(%s, %group, %on) : (!vyre.words, i32, i1) -> i32
  %y2 = "vyre.read"(%s, %group, %on) : (!vyre.words, i32, i1) -> i32
  %old = "vyre.update"(%t, %grid, %on, %y) {kind = "add"} : (!vyre.words, i32, i1, i32) -> i32
  %was = "vyre.swap_if"(%t, %launched, %on, %x2, %y2) : (!vyre.words, i32, i1, i32, i32) -> i32
  "vyre.sync"() : () -> ()
  %quad = "vyre.read"(%s, %group, %on) : (!vyre.words, i32, i1) -> vector<4xi32>
  "vyre.write"(%t, %p, %on, %quad) : (!vyre.words, i32, i1, vector<4xi32>) -> ()
  %votes = "vyre.vote"(%on) : (i1) -> i32
  %again = "vyre.vote"(%on) : (i1) -> i32
  %moved = "vyre.exchange"(%votes, %again) : (i32, i32) -> i32
  %total = "vyre.combine"(%moved) {kind = "mul"} : (i32) -> i32
  %flushed = "vyre.flush"(%real) : (f32) -> f32
  %hidden = "vyre.hide"(%flushed) : (f32) -> f32
  return %hidden : f32
}

// -----

// expected-error @below {{cannot have `axis = 3 : i64`. Fix: give an integer from 0 to 2}}
%group = "vyre.group"() {axis = 3} : () -> i32

// -----

func.func @no_such_element(%b: !vyre.words, %x: i32, %on: i1) {
  // expected-error @below {{has no element at position 2}}
  %old = "vyre.update"(%b, %x, %on, %x) {kind = "fadd", element = "f16", position = 2} : (!vyre.words, i32, i1, i32) -> i32
  return
}

// -----

func.func @no_such_atomic(%b: !vyre.words, %x: i32, %on: i1) {
  // expected-error @below {{cannot have `kind = "mul"`. Fix: give one of "add"}}
  %old = "vyre.update"(%b, %x, %on, %x) {kind = "mul"} : (!vyre.words, i32, i1, i32) -> i32
  return
}

// -----

func.func @no_such_reduction(%x: i32) {
  // expected-error @below {{cannot have `kind = "exchange"`}}
  %total = "vyre.combine"(%x) {kind = "exchange"} : (i32) -> i32
  return
}

// -----

func.func @empty_unit(%b: !vyre.words) {
  // expected-error @below {{cannot have `unit = 0 : i64`}}
  %n = "vyre.extent"(%b) {unit = 0} : (!vyre.words) -> i32
  return
}

// -----

func.func @not_words(%b: !vyre.words, %x: i32, %on: i1) {
  // expected-error @below {{cannot move f32. Fix: use i32, or a vector of i32}}
  %real = "vyre.read"(%b, %x, %on) : (!vyre.words, i32, i1) -> f32
  return
}
