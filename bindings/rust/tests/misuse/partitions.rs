use ferrule_mpi::{Mpi, Result};

fn main() -> Result<()> {
    let mpi = Mpi::init()?;
    let mut send = mpi.world().partitioned_send(vec![0; 2], 2, 0, 0)?;
    let mut partitions = send.start()?;
    let mut sent = partitions.remove(0);
    sent.ready()?;
    sent[0] = 1;
    send.wait()?;
    partitions[0][0] = 1;

    let mut receive = mpi.world().partitioned_receive(vec![0; 2], 2, 0, 0)?;
    let values = receive.wait()?;
    receive.start()?;
    assert_eq!(values, [0, 0]);
    Ok(())
}
