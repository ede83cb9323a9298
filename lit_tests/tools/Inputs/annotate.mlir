module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %stores = transform.structured.match ops{["vyre.write"]} in %root
      : (!transform.any_op) -> !transform.any_op
    transform.annotate %stores "my.seen" : !transform.any_op
    transform.yield
  }
}
