//! Run it with `tensorway run -n 2 -- target/debug/examples/first`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut endpoint = tensorway::Endpoint::join()?;
    let (first, last) = (endpoint.peer(0), endpoint.peer(endpoint.size() - 1));
    if endpoint.me() == first {
        endpoint.send((last, 7), &[1.0_f32, 2.0, 3.0])?;
    }
    if endpoint.me() == last {
        let mut values = [0.0_f32; 3];
        let status = endpoint.receive((first, 7), &mut values)?;
        println!("{values:?} from {}", status.peer);
    }
    Ok(endpoint.close()?)
}
