//! Collective access to files: whom it connects, and what it leaves in the file.

use std::fs;
use std::path::{Path, PathBuf};

use ferrule_core::{
    Collective, Comm, Contents, Datatype, File, Info, OpenMode, Position, Representation, Transfer, View,
};
use ferrule_transports::sim::Config;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::job::{Setup, WORD, counter, words};

/// A file of the test's own.
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub(crate) fn holding(name: &str, contents: &[u64]) -> Self {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{}", std::process::id()));
        fs::write(&path, contents.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>()).unwrap();
        Self(path)
    }

    fn contents(&self) -> Vec<u64> {
        fs::read(&self.0).unwrap().as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect()
    }

    /// Opens it with a view of the words at these `places`.
    fn open(&self, world: &Comm, hints: &[(&str, &str)], places: &[usize]) -> File {
        self.try_open(world, hints, places).unwrap()
    }

    pub(crate) fn try_open(
        &self,
        world: &Comm,
        hints: &[(&str, &str)],
        places: &[usize],
    ) -> ferrule_core::Result<File> {
        let (mut info, mode) = (Info::new(), OpenMode { read: true, write: true, ..OpenMode::default() });
        hints.iter().for_each(|(key, value)| info.set(key, value).unwrap());
        let file = File::open(world, &self.0, mode, &info)?;
        let displacements = places.iter().map(|&place| place as isize).collect();
        let filetype = Datatype::new(Contents::IndexedBlock { length: 1, displacements, old: WORD }).unwrap();
        filetype.commit();
        file.set_view(Some(0), View::new(&WORD, &filetype, "native", Representation::Native)).map(|()| file)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Gives the number of words that were moved.
fn access_together(file: &File, values: &mut [u64], writing: bool) -> usize {
    let transfer = Transfer { data: &words(values), position: Position::Explicit(0), writing, collective: true };
    file.transfer(transfer).unwrap().bytes / size_of::<u64>()
}

/// What a rank writes at a place.
fn stamp(rank: usize, place: usize) -> u64 {
    (rank as u64 + 1) << 32 | place as u64
}

#[test]
fn a_rank_connects_only_to_the_aggregators_whose_domains_it_touches() {
    const STRIPE: usize = 4096 / size_of::<u64>();
    for nodes in [8, 16] {
        // Each node's ranks take turns in two stripes. Their extents cover the domains of all aggregators in between.
        let (ranks, stripes) =
            (nodes * nodes, |node: usize| [(5 * node + 3) % nodes, 2 * nodes + (3 * node + 1) % nodes]);
        let places_of = |rank: usize| -> Vec<_> {
            let turns = move |stripe: usize| (stripe * STRIPE + rank % nodes..(stripe + 1) * STRIPE).step_by(nodes);
            stripes(rank / nodes).into_iter().flat_map(turns).collect()
        };
        let scratch = Scratch::holding("connections", &[]);
        let connections = |has_data: bool| {
            let layout = (0..ranks).map(|rank| (rank / nodes) as u32).collect();
            Setup { nodes: layout, network: Config::default(), ..Setup::new(0, 0) }.run_without_finalize(|world, me| {
                let places = if has_data { places_of(me) } else { Vec::new() };
                let file = scratch.open(world, &[("striping_unit", "4096")], &places);
                let (mut mine, mut back): (Vec<_>, Vec<_>) = places.iter().map(|&place| (stamp(me, place), 0)).unzip();
                access_together(&file, &mut mine, true);
                assert!(access_together(&file, &mut back, false) == mine.len() && back == mine);
                file.close().unwrap();
                std::mem::forget(world.clone());
                counter(world, "connections") as usize
            })
        };
        let (idle, busy) = (connections(false), connections(true));
        let (aggregators, others): (Vec<_>, Vec<_>) = (0..ranks).partition(|rank| rank % nodes == 0);
        let most = |ranks: &[usize]| ranks.iter().map(|&rank| busy[rank]).max().unwrap();
        println!("{ranks} ranks: {} connections at an aggregator, {} elsewhere", most(&aggregators), most(&others));
        assert!(idle.iter().all(|&connections| connections <= 3 * ranks.ilog2() as usize));
        assert!(others.iter().all(|&rank| busy[rank] <= idle[rank] + 2));
        assert!(aggregators.iter().all(|&rank| (2 * nodes - 1..=idle[rank] + 2 + 2 * nodes).contains(&busy[rank])));
    }
}

#[test]
fn where_interleaved_writes_overlap_the_highest_rank_wins_under_every_schedule() {
    let places_of = |rank: usize| (0..3000).filter(|place| place % (rank + 2) == 0).collect::<Vec<_>>();
    let winner = |place| (0..5).rfind(|&rank| places_of(rank).contains(&place)).map_or(0, |rank| stamp(rank, place));
    let expected: Vec<_> = (0..2999).map(winner).collect();
    for seed in 0..6 {
        let scratch = Scratch::holding("overlaps", &[]);
        Setup::new(seed, 5).run(|world, me| {
            let file = scratch.open(world, &[("cb_nodes", "2"), ("cb_buffer_size", "4096")], &places_of(me));
            access_together(&file, &mut places_of(me).iter().map(|&place| stamp(me, place)).collect::<Vec<_>>(), true);
            file.close().unwrap();
        });
        assert!(scratch.contents() == expected);
    }
}

fn hints() -> impl Strategy<Value = Vec<(&'static str, &'static str)>> {
    let hint = |key, values: &'static [&'static str]| prop::option::of((Just(key), prop::sample::select(values)));
    let hints = [
        hint("cb_nodes", &["1", "2", "3", "100"]),
        hint("cb_buffer_size", &["4096", "5001", "16k"]),
        hint("cb_config_list", &["*:2", "*:*", "nowhere:1"]),
        hint("striping_unit", &["1000", "4096", "12289"]),
        hint("striping_factor", &["1", "3", "4"]),
        hint("romio_cb_read", &["enable", "enable", "disable"]),
        hint("romio_cb_write", &["enable", "enable", "disable"]),
        hint("romio_ds_read", &["enable", "disable"]),
        hint("ind_rd_buffer_size", &["4099"]),
    ];
    hints.prop_map(|hints| hints.into_iter().flatten().collect())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 120, rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..ProptestConfig::default() })]

    /// The file is cut into pieces, each of which is one rank's or a hole. It ends somewhere among them at first.
    #[test]
    fn any_hints_move_the_same_bytes(
        (seed, ranks, shares_memory) in (0..1000u64, 2..8usize, any::<bool>()),
        mut pieces in prop::collection::vec((0..1000usize, prop_oneof![6 => 1..20usize, 1 => 1..1500usize]), 1..80),
        (are_sorted, are_reversed, old_len) in (prop::bool::weighted(0.4), any::<bool>(), any::<prop::sample::Index>()),
        hints in hints(),
    ) {
        if are_sorted {
            pieces.sort_by_key(|&(label, _)| if are_reversed { ranks - label % ranks } else { label % ranks });
        }
        let owner = |label: usize| (label < 800).then_some(label % ranks);
        let owners: Vec<_> = pieces.iter().flat_map(|&(label, len)| vec![owner(label); len]).collect();
        let old: Vec<_> = (1..).take(old_len.index(owners.len())).collect();
        let scratch = Scratch::holding("hints", &old);
        let mut setup = Setup { shares_memory, ..Setup::new(seed, ranks as u32) };
        setup.network.slot = setup.network.slot.max(1024);
        setup.run(|world, me| {
            let places: Vec<_> = (0..owners.len()).filter(|&place| owners[place] == Some(me)).collect();
            let (file, mut values) = (scratch.open(world, &hints, &places), vec![0; places.len()]);
            let found = access_together(&file, &mut values, false);
            assert!(values[..found].iter().eq(places.iter().filter_map(|&place| old.get(place))));
            assert!(values[found..].iter().all(|&value| value == 0));
            world.run(&Collective::Barrier).unwrap();
            access_together(&file, &mut places.iter().map(|&place| stamp(me, place)).collect::<Vec<_>>(), true);
            file.close().unwrap();
        });
        let len = owners.iter().rposition(Option::is_some).map_or(0, |last| last + 1).max(old.len());
        let word = |place: usize| owners[place].map(|rank| stamp(rank, place)).or(old.get(place).copied()).unwrap_or(0);
        prop_assert!(scratch.contents().into_iter().eq((0..len).map(word)));
    }
}
