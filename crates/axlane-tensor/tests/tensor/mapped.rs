//! The bytes of a large file outlast whatever is done to it.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use axlane_tensor::{Constant, DType, SharedBytes};
use tempfile::NamedTempFile;

/// Just large enough to be mapped.
const LENGTH: usize = 16 << 20;

fn is_all(bytes: &SharedBytes, byte: u8) -> bool {
    bytes.release();
    bytes.len() == LENGTH && bytes.chunks(4096).all(|page| page == [byte; 4096])
}

fn overwrite(path: &Path, byte: u8) {
    let mut file = File::options().write(true).open(path).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all(&vec![byte; LENGTH]).and(file.set_modified(modified)).unwrap();
}

#[test]
fn they_stay_whether_or_not_the_file_can_be_leased() {
    let changes: [fn(&Path); 3] =
        [|path| overwrite(path, 2), |path| fs::write(path, "short").unwrap(), |path| fs::remove_file(path).unwrap()];
    for (change, has_writer) in changes.into_iter().flat_map(|change| [(change, false), (change, true)]) {
        let (file, path) = NamedTempFile::new().unwrap().into_parts();
        let _writer = has_writer.then_some(file);
        overwrite(&path, 1);
        let both = [(); 2].map(|()| SharedBytes::from_file(&path).unwrap());
        change(&path);
        assert!(both.iter().all(|bytes| bytes.is_mapped() && is_all(bytes, 1)));
        let unaligned = Constant::new(DType::U16, &[1], both[0].slice(1..3).unwrap()).unwrap();
        assert_eq!(unaligned.resident().unwrap().view().unwrap().as_slice::<u16>().unwrap(), [257]);
    }
}

#[test]
fn a_file_that_is_rewritten_all_the_time_is_read_whole_or_refused() {
    let (path, is_done) = (NamedTempFile::new().unwrap().into_temp_path(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            for byte in 1..=8 {
                fs::write(&path, vec![byte; LENGTH]).unwrap();
                thread::sleep(std::time::Duration::from_millis(byte.into()));
            }
            is_done.store(true, Relaxed);
        });
        while !is_done.load(Relaxed) {
            match SharedBytes::from_file(&path) {
                // Caught while it is short, it is what the file then held.
                Ok(bytes) => assert!(bytes.chunks(4096).all(|page| page == &[bytes[0]; 4096][..page.len()])),
                Err(error) => assert!(error.to_string().contains("changed while it was read"), "{error}"),
            }
        }
    });
    assert!(is_all(&SharedBytes::from_file(&path).unwrap(), 8));
}

#[cfg(target_os = "linux")]
#[test]
fn they_stay_in_a_forked_child() {
    use std::io::Read;

    let path = NamedTempFile::new().unwrap().into_temp_path();
    overwrite(&path, 1);
    let (bytes, (mut cue, mut give_cue)) = (SharedBytes::from_file(&path).unwrap(), std::io::pipe().unwrap());
    let mut status = -1;
    // SAFETY: the child only reads a pipe and memory, and exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            drop(give_cue);
            libc::_exit(i32::from(cue.read_exact(&mut [0]).is_err() || !is_all(&bytes, 1)));
        }
        fs::write(&path, "short").and(give_cue.write_all(&[0])).unwrap();
        libc::waitpid(child, &mut status, 0);
    }
    assert!(status == 0 && is_all(&bytes, 1), "status {status}");
}
