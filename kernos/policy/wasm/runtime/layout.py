"""Where things lie in the module's memory. Shared by the runtime and the host."""

PAGE = 2**16
MOST_PAGES = 4096

# The mailbox, of 32-bit words.
DOCUMENT_SIZE, ANSWER, ANSWER_SIZE, FAULT, SITE = range(8, 28, 4)
REQUEST, OPERANDS, REPLY, REPLY_SIZE = range(28, 44, 4)
HEAP, FLOOR, CEILING = range(44, 56, 4)
"""What lies below FLOOR lasts. The rest, up to HEAP, is dropped after each evaluation."""
CURSOR, UNCHECKED, CONSTANTS, DATA, RULES, SMALL = range(56, 80, 4)
GENERATION = 80
"""64 bits: the number of this evaluation. A rule's remembered value is good if it is stamped with no less."""
FOR_EVER = 2**62

# A cell. Text is SIZE bytes at BODY. A collection is SIZE entries at BODY, each a 32-bit key and a 32-bit value.
CELL, ENTRY = 32, 8
KIND, SIZE, BODY, STATE = 0, 4, 8, 12
HEAD = 16
"""Of a string: its first eight bytes."""
WHOLE, FRACTION = 16, 24
"""Of a plain number: the signed parts before and after the point, the latter times 10**18."""
ROOM, STORED, NEXT, ORIGIN = 16, 20, 24, 28
"""Of a collection: its capacity; whether it is part of `data`; the next UNCHECKED object; the site that fills it."""

NULL, FALSE, TRUE = 96, 128, 160
MEMOS, MEMO = 192, 16

# Kinds, in the order in which Rego sorts them.
KIND_NULL, BOOLEAN, NUMBER, STRING, ARRAY, OBJECT, SET = range(1, 8)
TYPE_NAMES = ("undefined", "null", "boolean", "number", "string", "array", "object", "set")
"""The first of the CONSTANTS."""

# The STATE of a number: 18 digits at most and no point; exact in WHOLE and FRACTION; for the host; not even JSON.
INTEGER, PLAIN, INTRICATE, MISSPELT = range(4)
# The STATE of an object or set: sorted without repeats; as it was filled; filled by a rule, whose repeats must agree.
SETTLED, LOOSE, STRICT = range(3)

ASK_TIME, ASK_BUILTIN, ASK_ORDER = range(3)
NO_REPLY, REPLY_JSON, REPLY_STRING, REPLY_NUMBER, REPLY_MISSPELT = range(5)
WRONG_TYPE, BAD_OPERAND, CONFLICT, IN_DOUBT, NO_MEMORY, BAD_JSON, UNDEFINED, STOPPED = range(1, 9)

STEPS_BETWEEN_CLOCKS = 100_000
