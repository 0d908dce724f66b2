"""What the writer and the reader agree on."""

APPLICATION_ID = 0x53544E43  # "STNC"
FORMAT_VERSION = 2

TABLE = (
    "CREATE TABLE records (id INTEGER PRIMARY KEY, process INTEGER NOT NULL, kind TEXT NOT NULL, body BLOB NOT NULL)"
)
RUN, PROCESS, SAMPLE, SNAPSHOT, STACKS, PEAK = "run", "process", "sample", "snapshot", "stacks", "peak"
COMPRESSED = frozenset({SNAPSHOT, STACKS})
NO_PROCESS = 0
