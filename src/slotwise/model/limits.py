"""Bounds on input, well above real use. docs/reference.md lists them for users."""

BODY_BYTES = 4 * 2**20
HEAD_BYTES = 256 * 2**10  # a request's line and headers
TRANSFER_SECONDS = 30  # for a request to arrive, or a reply to be taken
BYTES_A_SECOND = 64 * 2**10  # each of which adds a second to that
FILE_BYTES = 64 * 2**20
DEPTH = 32
ALIASED_VALUES = 5_000_000
TEXT_BYTES = 1024  # so that a name fits in an index of PostgreSQL
LIST_LENGTH = 256  # traits, attributes, choices in a `where`, and the like

HOSTS_IN_A_FILE = 100_000
FABRIC_FILE_BYTES = 128 * 2**20
FABRIC_LINKS = 2_000_000  # from a switch to a host or to another switch, in one file
FABRIC_NAME = 255  # characters, of a host or a switch in such a file
DOMAINS_ABOVE = 64  # on whose switches one host or domain hangs, at one level
NUMA_NODES = 256
CPUS = 8192  # on a host, and Linux's most
THREADS_IN_A_CORE = 8
DISTANCE = 255  # between NUMA nodes, as ACPI has it
DEVICES = 1024
UNOFFERED_DEVICES = 16_384
MISSING_DEVICES = 256  # that a host keeps, beside those that are held or marked
FAULT_SOURCES = 16  # on one device
OFFERS = 128
CELLS = 4096
AMOUNT = 2**31 - 1  # Placement's largest inventory
RATIO = 3.40282e38  # and its largest allocation ratio
QUANTITY = 2**63 - 1  # Kubernetes' largest

NEEDS = 64
RULES = 32
LEVELS = 8  # of a fabric
VARIANTS = 16  # of one request, by its alternatives
PRIORITY = 1_000_000
NOTICE_SECONDS = 3600
WAITING_CLAIMS = 10_000
WAITING_IN_A_PROJECT = 1000
ARRIVALS = 1_000_000
PROFILES = 10_000
REPLICAS = 10_000
UNITS_IN_A_CLAIM = 250_000
REQUESTS_IN_A_PLAN = 64
UNITS_IN_A_PLAN = 250_000  # that it lists
NEEDS_IN_A_BATCH = 250_000  # of all its replicas together
CLAIMS_LEFT_OUT = 10_000
LABELS = 16  # of a claim
LABEL_CHARACTERS = 100  # of a key, and of a value

HOSTS_IN_A_DRAIN = 1000
PAGE = 1000
PAGE_BYTES = 2 * 2**20  # A page ends with the item that passes this.
IDEMPOTENCY_KEY = 255  # characters
RECEIPT_SECONDS = 24 * 3600  # of service, for which a key is remembered
SIGN_OUTS = 100  # that are remembered singly for one token
WAIT_SECONDS = 60  # of one long poll
DURATION_SECONDS = 10 * 366 * 86400
TOKENS = 200_000
OUTCOMES = 50_000
USAGE_ROWS = 100_000
USAGE_INTERVALS = 1000

PROVIDERS_IN_A_TREE = 5000
GROUPS_IN_A_QUERY = 256
CANDIDATES = 100_000
CANDIDATES_WITHOUT_A_LIMIT = 10_000
IMPORT_BYTES = 256 * 2**20
