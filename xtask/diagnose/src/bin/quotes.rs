//! An HTTP server whose handler blocks the runtime's thread.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[inline(never)]
fn look_up_rate() -> u32 {
    std::thread::sleep(Duration::from_millis(20));
    std::hint::black_box(42)
}

async fn answer(mut client: TcpStream) -> io::Result<()> {
    if client.read(&mut [0; 1024]).await? > 0 {
        client.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{}\n", look_up_rate()).as_bytes()).await?;
    }
    Ok(())
}

fn main() -> io::Result<()> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(8).enable_io().build()?.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:8080").await?;
        loop {
            tokio::spawn(answer(listener.accept().await?.0));
        }
    })
}
