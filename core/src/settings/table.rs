//! Every `FERRULE_*` setting, declared once. The table also yields `ferrule info`, the docs page and MPI_T's variables.
//!
//! A new setting goes at the end, since MPI_T numbers them in this order.

use ferrule_transports::Kind;

use super::types::{Algorithm, InitialErrhandler, Interfaces, Ports, Topics, Typed, Value};

/// One row of the table.
pub struct Setting {
    /// The environment variable.
    pub name: &'static str,
    /// Its value when it is unset or empty.
    pub default: &'static str,
    /// What a valid value looks like.
    pub form: &'static str,
    /// What it does.
    pub help: &'static str,
    /// Its value in a set of settings.
    pub get: fn(&Settings) -> Value,
    pub(super) set: fn(&mut Settings, &str) -> Option<()>,
}

macro_rules! settings {
    ($($(#[doc = $help:literal])+
        $name:literal $field:ident: $type:ty = $default:literal $(, $least:literal to $most:literal)?
        $(=> $($choice:literal)|+)?;)+) => {
        /// The values of all settings.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Settings {
            $($(#[doc = $help])+ pub $field: $type,)+
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: Typed::parse($default).expect("the default is valid"),)+ }
            }
        }

        impl Settings {
            /// The table.
            pub const ALL: &[Setting] = &[$(Setting {
                name: $name,
                default: $default,
                form: [
                    $(concat!("a number from ", $least, " to ", $most),)?
                    $(concat!("one of auto", $(", ", $choice),+),)?
                    <$type>::FORM,
                ][0],
                help: concat!($($help),+).trim_ascii(),
                get: |settings| settings.$field.value(),
                set: |settings, text| {
                    $(["auto", $($choice),+].contains(&text).then_some(())?;)?
                    let value = Typed::parse(text)$(.filter(|number| ($least..=$most).contains(number)))?;
                    value.map(|value| settings.$field = value)
                },
            },)+];
        }
    };
}

settings! {
    /// The transports allowed. A peer that none of them reaches is an error.
    "FERRULE_TRANSPORTS" transports: Vec<Kind> = "shm,verbs,libfabric,tcp";
    /// The devices or ports that verbs uses, best first, such as `mlx5_0` or `mlx5_0:1,mlx5_2:1`. By default, the
    /// fastest four, nearest first.
    "FERRULE_VERBS_DEVICE" verbs_device: String = "auto";
    /// At finalize, print on stderr what each transport has carried.
    "FERRULE_STATS" stats: bool = "0";
    /// Look for mistakes in the program, as `mpiexec --check` does. All ranks need the same value.
    "FERRULE_CHECK" check: bool = "0";
    /// At finalize, print where the time went, as `mpiexec --profile` does. All ranks need the same value.
    "FERRULE_PROFILE" profile: bool = "0";
    /// The error handler that is in force from the start, as `mpiexec -initial-errhandler` sets it.
    "FERRULE_INITIAL_ERRHANDLER" initial_errhandler: InitialErrhandler = "mpi_errors_are_fatal";
    /// The kinds of memory that the program asks to use, separated by commas, as `mpiexec -memory-alloc-kinds` sets
    /// them.
    "FERRULE_MEMORY_ALLOC_KINDS" memory_alloc_kinds: String = "mpi,system";
    /// The longest outage of a network link, in seconds, that a job outlasts. A peer that stays out of reach is lost
    /// after about twice as long.
    "FERRULE_LINK_TIMEOUT" link_timeout: u32 = "30", 1 to 600;
    /// The memory that a rank spends on messages that arrive before their receive. Past it, senders wait for theirs.
    "FERRULE_UNEXPECTED_BYTES" unexpected_bytes: usize = "64m";
    /// The partition that verbs uses. By default, the first of which the port is a full member.
    "FERRULE_VERBS_PKEY" verbs_pkey: Option<u16> = "auto";
    /// The service level of verbs' connections.
    "FERRULE_VERBS_SERVICE_LEVEL" verbs_service_level: u32 = "0", 0 to 15;
    /// The traffic class. Naming one gives InfiniBand packets a global route header. By default, on RoCE v2 the
    /// port's own or else 106, and elsewhere 0.
    "FERRULE_VERBS_TRAFFIC_CLASS" verbs_traffic_class: Option<u8> = "auto";
    /// The entry of the port's table of GIDs. Naming one gives InfiniBand packets a global route header. By default,
    /// RoCE v2 over IPv4 is preferred.
    "FERRULE_VERBS_GID_INDEX" verbs_gid_index: Option<u8> = "auto";
    /// Whether the adapter's writes to memory may pass each other. By default, on AMD and Emerald Rapids processors.
    "FERRULE_VERBS_RELAXED_ORDERING" verbs_relaxed_ordering: Option<bool> = "auto";
    /// A packet is sent again after 4.096 µs × 2 to this power. The eighth time, its path has failed.
    "FERRULE_VERBS_TIMEOUT" verbs_timeout: u32 = "18", 1 to 31;
    /// The longest message that is sent over RDMA before its receive is posted.
    "FERRULE_RDMA_EAGER_LIMIT" rdma_eager_limit: usize = "16k";
    /// A buffer that is not cached is registered for its one transfer from this length on. A shorter one is copied.
    "FERRULE_RDMA_REGISTER_FROM" rdma_register_from: usize = "2m";
    /// A buffer stays registered once it has come back and has carried this much. With 0, from its first use.
    "FERRULE_RDMA_CACHE_AFTER" rdma_cache_after: usize = "1m";
    /// The most memory that a rank keeps registered in that way. 0 turns the cache off.
    "FERRULE_RDMA_CACHE_BYTES" rdma_cache_bytes: usize = "1g";
    /// The most rails that one transfer is striped over.
    "FERRULE_RDMA_RAILS" rdma_rails: u32 = "2", 1 to 4;
    /// The shortest transfer that is striped.
    "FERRULE_RDMA_STRIPE_FROM" rdma_stripe_from: usize = "128k";
    /// The most queue pairs that a rank makes. Further peers are reached over TCP.
    "FERRULE_RDMA_CONNECTIONS" rdma_connections: u32 = "4096";
    /// The most memory that a rank's receive buffers grow to, on each rail.
    "FERRULE_RDMA_RECEIVE_BYTES" rdma_receive_bytes: usize = "32m";
    /// Prints the library's decisions on stderr.
    "FERRULE_LOG" log: Topics = "off";
    /// The longest message that is sent within the call, as one frame. A transport may take less.
    "FERRULE_SHORT_LIMIT" short_limit: usize = "16k";
    /// The longest message that is sent within a node before its receive is posted.
    "FERRULE_SHM_EAGER_LIMIT" shm_eager_limit: usize = "256k";
    /// How far a sender may be ahead of one receiver within a node. More should not fit their caches.
    "FERRULE_SHM_WINDOW" shm_window: usize = "1m";
    /// The longest message that is sent over TCP before its receive is posted.
    "FERRULE_TCP_EAGER_LIMIT" tcp_eager_limit: usize = "512k";
    /// From this length on, TCP is given a message straight from the program's memory.
    "FERRULE_TCP_ZERO_COPY_FROM" tcp_zero_copy_from: usize = "16k";
    /// Sends to one peer over TCP that follow each other within so many microseconds are written together.
    "FERRULE_TCP_BURST_US" tcp_burst_us: u32 = "50";
    /// Above this length, an eager message in registered memory is sent from there, and is not copied.
    "FERRULE_RDMA_GATHER_ABOVE" rdma_gather_above: usize = "512";
    /// The longest buffered send that is sent before its receive is posted, except over RDMA.
    "FERRULE_BSEND_EAGER_LIMIT" bsend_eager_limit: usize = "1m";
    /// Where one wait receives more than this, in one message or in many, it writes the rest past the cache.
    "FERRULE_UNCACHED_ABOVE" uncached_above: usize = "6m";
    /// How often a waiting rank polls shared memory in vain before it yields its core.
    "FERRULE_SPINS" spins: u32 = "2048", 1 to 1000000000;
    /// A rank that has waited for so many microseconds sleeps.
    "FERRULE_SLEEP_AFTER_US" sleep_after_us: u32 = "2000";
    /// The algorithm of barriers.
    "FERRULE_BARRIER_ALGORITHM" barrier_algorithm: Option<Algorithm> = "auto"
        => "segment" | "hierarchical" | "dissemination";
    /// The algorithm of broadcasts.
    "FERRULE_BCAST_ALGORITHM" bcast_algorithm: Option<Algorithm> = "auto"
        => "segment" | "hierarchical" | "binomial" | "double-tree";
    /// The algorithm of reductions to a root.
    "FERRULE_REDUCE_ALGORITHM" reduce_algorithm: Option<Algorithm> = "auto"
        => "segment" | "hierarchical" | "binomial" | "rabenseifner";
    /// The algorithm of allreduces.
    "FERRULE_ALLREDUCE_ALGORITHM" allreduce_algorithm: Option<Algorithm> = "auto"
        => "segment" | "hierarchical" | "recursive-doubling" | "rabenseifner";
    /// The algorithm of reduce-scatters.
    "FERRULE_REDUCE_SCATTER_ALGORITHM" reduce_scatter_algorithm: Option<Algorithm> = "auto"
        => "segment" | "allreduce" | "hierarchical" | "recursive-halving" | "pairwise";
    /// The algorithm of scans.
    "FERRULE_SCAN_ALGORITHM" scan_algorithm: Option<Algorithm> = "auto"
        => "segment" | "hierarchical" | "recursive-doubling" | "recursive-halving";
    /// The algorithm of gathers.
    "FERRULE_GATHER_ALGORITHM" gather_algorithm: Option<Algorithm> = "auto" => "binomial" | "padded" | "direct";
    /// The algorithm of scatters.
    "FERRULE_SCATTER_ALGORITHM" scatter_algorithm: Option<Algorithm> = "auto" => "binomial" | "padded" | "direct";
    /// The algorithm of allgathers.
    "FERRULE_ALLGATHER_ALGORITHM" allgather_algorithm: Option<Algorithm> = "auto"
        => "segment" | "hierarchical" | "direct" | "bruck" | "ring";
    /// The algorithm of all-to-alls.
    "FERRULE_ALLTOALL_ALGORITHM" alltoall_algorithm: Option<Algorithm> = "auto"
        => "segment" | "hierarchical" | "bruck" | "padded" | "direct" | "pairwise";
    /// The most ranks of a node that run a collective in a segment.
    "FERRULE_SEGMENT_RANKS" segment_ranks: u32 = "512", 1 to 512;
    /// The most segments that a rank makes. Further communicators use messages, with the same results.
    "FERRULE_SEGMENTS" segments: u32 = "64";
    /// Between two ranks, a longer broadcast leaves the segment for messages, which have the better pipeline.
    "FERRULE_SEGMENT_PAIR_BCAST_UP_TO" segment_pair_bcast_up_to: usize = "8k";
    /// The longest operand that a segment reduces in one step, in which every rank reads all operands.
    "FERRULE_SEGMENT_ONE_STEP_UP_TO" segment_one_step_up_to: usize = "2k";
    /// The most that the other ranks' operands have together in such a step.
    "FERRULE_SEGMENT_ONE_STEP_TOTAL" segment_one_step_total: usize = "8k";
    /// The most ranks of a node that share its part in a long collective, or in a short all-to-all.
    "FERRULE_NODE_LEADERS" node_leaders: u32 = "32", 1 to 512;
    /// The shortest data that they share.
    "FERRULE_LEADERS_FROM" leaders_from: usize = "4k";
    /// The shortest share of that.
    "FERRULE_LEADER_SHARE" leader_share: usize = "1k";
    /// The shortest broadcast that goes down two trees in a pipeline.
    "FERRULE_BCAST_DOUBLE_TREE_FROM" bcast_double_tree_from: usize = "16k";
    /// The shortest piece in that pipeline.
    "FERRULE_BCAST_PIECE" bcast_piece: usize = "4k";
    /// A reduction to a root on p ranks uses Rabenseifner's algorithm once its length times log₂ p is this much.
    "FERRULE_REDUCE_RABENSEIFNER_FROM" reduce_rabenseifner_from: usize = "48k";
    /// The same for an allreduce.
    "FERRULE_ALLREDUCE_RABENSEIFNER_FROM" allreduce_rabenseifner_from: usize = "32k";
    /// The longest vector that a reduce-scatter treats as an allreduce.
    "FERRULE_REDUCE_SCATTER_ALLREDUCE_UP_TO" reduce_scatter_allreduce_up_to: usize = "2k";
    /// A scan on p ranks uses recursive halving once its length times log₂ p is this much.
    "FERRULE_SCAN_HALVING_FROM" scan_halving_from: usize = "48k";
    /// The fewest ranks among which a scan or a reduce-scatter does.
    "FERRULE_HALVING_RANKS" halving_ranks: u32 = "8";
    /// The longest block that a gather or a scatter sends along a tree.
    "FERRULE_GATHER_BINOMIAL_UP_TO" gather_binomial_up_to: usize = "1k";
    /// The fewest ranks among which it does.
    "FERRULE_GATHER_BINOMIAL_RANKS" gather_binomial_ranks: u32 = "9";
    /// The most ranks among which an allgather sends each block straight to all.
    "FERRULE_ALLGATHER_DIRECT_RANKS" allgather_direct_ranks: u32 = "4";
    /// The longest result for which a larger allgather never uses a ring.
    "FERRULE_ALLGATHER_BRUCK_UP_TO" allgather_bruck_up_to: usize = "256k";
    /// The shortest average block for which it does beyond that.
    "FERRULE_ALLGATHER_RING_FROM" allgather_ring_from: usize = "2k";
    /// The longest block that an all-to-all sends in one message with others.
    "FERRULE_ALLTOALL_AGGREGATE_UP_TO" alltoall_aggregate_up_to: usize = "256";
    /// The fewest ranks among which it does.
    "FERRULE_ALLTOALL_AGGREGATE_RANKS" alltoall_aggregate_ranks: u32 = "32";
    /// How many partners a rank sends to at once in an all-to-all. Short blocks are aggregated so that it has no more.
    "FERRULE_ALLTOALL_PARTNERS" alltoall_partners: u32 = "32", 1 to 1000000;
    /// The fewest ranks among which the `v` and `w` forms of gather, scatter and all-to-all aggregate short blocks.
    "FERRULE_PADDED_RANKS" padded_ranks: u32 = "64";
    /// A put or a get goes by RDMA if its target has at most so many runs, each of which is one transfer.
    "FERRULE_RMA_FEW_RUNS" rma_few_runs: u32 = "16";
    /// It also does if the runs are this long on average. Otherwise one message costs less.
    "FERRULE_RMA_LONG_RUN" rma_long_run: usize = "256";
    /// The longest scattered data that is packed whole for RDMA. More goes by a message, which needs no such copy.
    "FERRULE_RMA_PACK_UP_TO" rma_pack_up_to: usize = "16m";
    /// A read of a file takes in holes shorter than this, rather than make another system call.
    "FERRULE_FILE_SIEVE_GAP" file_sieve_gap: usize = "8k";
    /// In a collective access to a file, runs of this average length go past the aggregators.
    "FERRULE_FILE_LONG_RUN" file_long_run: usize = "1m";
    /// The most ranks of a segment in which each watches all others. A larger one is a tree of groups.
    "FERRULE_SEGMENT_FLAT_RANKS" segment_flat_ranks: u32 = "64", 2 to 512;
    /// The most ranks of a group at each level of such a tree. By default, they follow the caches and NUMA nodes.
    "FERRULE_SEGMENT_GROUPS" segment_groups: Vec<u32> = "auto";
    /// The most hosts that `mpiexec` logs in to, and that each of those logs in to in turn. `mpiexec --fan-out`
    /// overrides it.
    "FERRULE_FAN_OUT" fan_out: u32 = "128", 1 to 1048576;
    /// Whether a rank copies from and to the memory of another on its node by itself, while that one computes.
    "FERRULE_SINGLE_COPY" single_copy: bool = "1";
    /// A receiver does so once the sender has stayed away for so many microseconds.
    "FERRULE_SINGLE_COPY_AFTER_US" single_copy_after_us: u32 = "4";
    /// The shortest receive, or collective within a node, that the progress thread is woken for.
    "FERRULE_BACKGROUND_FROM" background_from: usize = "64k";
    /// It is woken at once if the program has last left such an operation alone for so many microseconds.
    "FERRULE_BACKGROUND_AFTER_US" background_after_us: u32 = "100";
    /// The same where ranks have fewer than two CPUs each, so that the thread takes its time from the program.
    "FERRULE_BACKGROUND_BUSY_AFTER_US" background_busy_after_us: u32 = "4000";
    /// Within a node, short passive accesses that follow each other within so many microseconds go as messages to a
    /// target that polls. Others are single copies.
    "FERRULE_RMA_SUCCESSION_US" rma_succession_us: u32 = "8";
    /// A collective read within one node needs no aggregators if the ranks' extents have at most so many times the
    /// bytes that they want.
    "FERRULE_FILE_SIEVE_FACTOR" file_sieve_factor: u32 = "4";
    /// The interfaces over which other hosts reach a rank by TCP, as `mpiexec -iface` sets them.
    "FERRULE_TCP_INTERFACES" tcp_interfaces: Interfaces = "auto";
    /// The ports that ranks listen on. Each rank of a node takes two, and four where it has RDMA too.
    "FERRULE_TCP_PORTS" tcp_ports: Ports = "auto";
    /// Whether a finding of `FERRULE_CHECK` also fails its call. `mpiexec --check=warn` sets it to 0. All ranks need
    /// the same value.
    "FERRULE_CHECK_FAILS" check_fails: bool = "1";
    /// Whether a rank that crashes shows its stack, and one that runs Python can show its lines.
    "FERRULE_BACKTRACE" backtrace: bool = "1";
    /// Under another launcher than `mpiexec`, a rank that has waited for so many seconds says what for, and a wait that
    /// may hide an error is given up. 0 is never.
    "FERRULE_REPORT_AFTER" report_after: u32 = "60";
    /// The most that a rank keeps in its temporary directory for `mpiexec --timeline`. A call or a message takes 32
    /// bytes.
    "FERRULE_TIMELINE_BYTES" timeline_bytes: usize = "1g";
    /// The most host memory that is pinned for each GPU context, to stage its buffers in. Beyond that, ordinary pages
    /// are used, which is slower.
    "FERRULE_GPU_PINNED_BYTES" gpu_pinned_bytes: usize = "64m";
    /// Whether long messages within a node go from GPU memory to GPU memory, by interprocess handles.
    "FERRULE_GPU_IPC" gpu_ipc: bool = "1";
    /// The shortest message that does. Its send waits for its receive, as a long one in host memory does.
    "FERRULE_GPU_IPC_FROM" gpu_ipc_from: usize = "32k";
    /// The most of other ranks' GPU memory that a context keeps mapped for that, unless one allocation is larger.
    /// The GPU cannot use it again until it is unmapped, even if its owner has freed it. 0 keeps none.
    "FERRULE_GPU_IPC_CACHE_BYTES" gpu_ipc_cache_bytes: usize = "4g";
    /// How many engines a rank has, each with its own lock. The duplicates of a communicator take them in turn, so threads
    /// that each use one do not wait for each other. All ranks need the same value.
    "FERRULE_CHANNELS" channels: u32 = "1", 1 to 16;
    /// A reduction to one root takes one step up to so many times the lengths for other reductions, since the other ranks
    /// then wait for nobody.
    "FERRULE_SEGMENT_ONE_STEP_ROOT_FACTOR" segment_one_step_root_factor: u32 = "8", 1 to 64;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Result;

    fn read(name: &str, value: &str) -> Result<(Settings, Vec<String>)> {
        Settings::from_variables([(name.into(), value.into())])
    }

    fn shown(name: &str, value: &str) -> String {
        (Settings::find(name).unwrap().get)(&read(name, value).unwrap().0).to_string()
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(shown("FERRULE_TRANSPORTS", " TCP, shm\r"), "tcp,shm");
        assert_eq!(shown("FERRULE_LOG", "Fallback, transport"), "transport,fallback");
        assert_eq!(shown("FERRULE_LOG", "debug"), shown("FERRULE_LOG", "1"));
        assert_eq!(shown("FERRULE_ALLGATHER_ALGORITHM", "RING"), "ring");
        assert_eq!(read("FERRULE_UNEXPECTED_BYTES", "2 MiB").unwrap().0.unexpected_bytes, 2 << 20);
        assert!(read("FERRULE_STATS", "Yes").unwrap().0.stats);
        assert_eq!(read("FERRULE_VERBS_PKEY", "0X80aB").unwrap().0.verbs_pkey, Some(0x80ab));
        assert_eq!(read("FERRULE_VERBS_RELAXED_ORDERING", "Off").unwrap().0.verbs_relaxed_ordering, Some(false));
        assert_eq!(read("FERRULE_TRANSPORTS", "").unwrap(), (Settings::default(), vec![]));
    }

    #[test]
    fn a_bad_value_names_the_setting_and_its_form() {
        let message = read("FERRULE_TRANSPORTS", "shm,udp").unwrap_err().to_string();
        assert!(message.starts_with("FERRULE_TRANSPORTS is \"shm,udp\", but must be a comma"), "{message}");
        assert!(read("FERRULE_UNEXPECTED_BYTES", "99999999999999g").is_err());
        assert!(read("FERRULE_VERBS_GID_INDEX", "256").is_err());
        assert!(["12", "8,1", ","].iter().all(|sizes| read("FERRULE_SEGMENT_GROUPS", sizes).is_err()));
        assert!(read("FERRULE_RDMA_RAILS", "0").unwrap_err().to_string().ends_with("a number from 1 to 4"));
        let message = read("FERRULE_GATHER_ALGORITHM", "ring").unwrap_err().to_string();
        assert!(message.ends_with("must be one of auto, binomial, padded, direct"), "{message}");
    }

    #[test]
    fn an_unknown_name_draws_the_nearest() {
        let (_, warnings) = read("FERRULE_TRANSPORT", "tcp").unwrap();
        assert_eq!(warnings, ["FERRULE_TRANSPORT is not a setting. Did you mean FERRULE_TRANSPORTS?"]);
    }

    #[test]
    fn the_docs_page_shows_the_table() {
        let row = |it: &Setting| format!("| `{}` | {} | `{}` | {} |\n", it.name, it.form, it.default, it.help);
        let rows: String = Settings::ALL.iter().map(row).collect();
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md")).unwrap();
        assert!(page.contains(&rows), "docs/settings.md must contain:\n{rows}");
    }
}
