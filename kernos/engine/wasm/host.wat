;; What the rules import. A guard's `trace` notes the doubt and is undefined; a trap would cost a new instance.
(module
  (global $doubt (export "doubt") (mut i32) (i32.const 0))
  (func (export "opa_abort") (param i32) unreachable)
  (func (export "opa_builtin0") (param i32 i32) (result i32) unreachable)
  (func (export "opa_builtin1") (param i32 i32 i32) (result i32) (global.set $doubt (i32.const 1)) (i32.const 0))
  (func (export "opa_builtin2") (param i32 i32 i32 i32) (result i32) unreachable)
  (func (export "opa_builtin3") (param i32 i32 i32 i32 i32) (result i32) unreachable)
  (func (export "opa_builtin4") (param i32 i32 i32 i32 i32 i32) (result i32) unreachable))
