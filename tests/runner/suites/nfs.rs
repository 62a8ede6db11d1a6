//! MPI-IO from two guests to one file on NFS, whose clients cache pages and write them back whole.

use super::prelude::*;

fn compile_all() {
    ["nfs/neighbours", "programs/file-consistency"].into_iter().for_each(compile);
}

/// The first guest is also the server.
fn serve() {
    run("mount --mkdir -t tmpfs tmpfs /export");
    run("mkdir -p /var/lib/nfs/v4recovery /run/rpcbind");
    run("mount -t nfsd nfsd /proc/fs/nfsd");
    run("exportfs -o rw,no_root_squash,no_subtree_check,fsid=0 192.0.2.0/24:/export");
    run("sh -c 'rpcbind && rpc.mountd && rpc.nfsd --grace-time 10 2'");
}

fn on_nfs(directory: &str, exported: &str, options: &str, ranks: u32) {
    if !exists("/export") {
        serve();
    }
    let rsh = std::env::var("SOFT_ROCE_RSH").unwrap();
    for node in ["node0", "node1"] {
        run(format!(
            "{rsh} {node} 'mkdir {directory} && /usr/sbin/mount.nfs 192.0.2.1:{exported} {directory} -o {options}'"
        ));
    }
    let job =
        format!("FERRULE_TRANSPORTS=shm,tcp mpiexec --timeout 200 --rsh {rsh} -host node0,node1 -wdir / -n {ranks}");
    run(format!("{job} {} {directory}/neighbours-{ranks}", built("nfs/neighbours")));
    run(format!("{job} {} {directory}/data bypassed 20", built("programs/file-consistency")));
}

pub(super) fn suite() -> Suite {
    let guests = Place::Guests(&Guests { modules: "md5 nfsd nfsv3 nfsv4" });
    let mut suite = Suite::new("nfs", Tier::Test).place(guests).load(Load::Whole).prepare(|| {
        install("nfs-kernel-server");
        compile_all();
    });
    suite.test("version_3_without_locks", || on_nfs("/mnt/3", "/export", "vers=3,nolock", 2));
    suite.test("version_4.2", || on_nfs("/mnt/4", "/", "vers=4.2", 3));
    suite
}
