//! Reads the digits from Rust: digits MODEL.pt2 INPUTS.safetensors
use std::ffi::{c_void, CStr, CString};
use std::os::raw::c_char;
use std::ptr::{null, null_mut};

type Handle = *mut c_void;

extern "C" {
    fn kw_scope_new() -> Handle;
    fn kw_scope_free(s: Handle);
    fn kw_ok(s: Handle) -> bool;
    fn kw_error_message(s: Handle) -> *const c_char;
    fn kw_start(s: Handle, options: Handle);
    fn kw_archive_open(s: Handle, path: *const c_char) -> Handle;
    fn kw_archive_load(s: Handle, archive: Handle, program: *const c_char, device: *const c_char) -> Handle;
    fn kw_session_new(s: Handle, model: Handle) -> Handle;
    fn kw_read_tensor(s: Handle, path: *const c_char, name: *const c_char) -> Handle;
    fn kw_session_call(
        s: Handle,
        session: Handle,
        names: *const *const c_char,
        inputs: *const Handle,
        n_inputs: i64,
        outputs: *mut Handle,
        room: i64,
    ) -> i64;
    fn kw_to_host(s: Handle, tensor: Handle) -> Handle;
    fn kw_size(s: Handle, tensor: Handle, dim: i64) -> i64;
    fn kw_data(tensor: Handle) -> *const i64;
}

unsafe fn read_digits(s: Handle, model: &CStr, inputs: &CStr) -> Result<Vec<i64>, String> {
    kw_start(s, null_mut());
    let session = kw_session_new(s, kw_archive_load(s, kw_archive_open(s, model.as_ptr()), null(), null()));
    let images = kw_read_tensor(s, inputs.as_ptr(), b"images\0".as_ptr().cast());
    let mut outputs = [null_mut(); 2];
    kw_session_call(s, session, null(), &images, 1, outputs.as_mut_ptr(), 2);
    if !kw_ok(s) {
        return Err(CStr::from_ptr(kw_error_message(s)).to_string_lossy().into_owned());
    }
    let digits = kw_to_host(s, outputs[1]);
    Ok(std::slice::from_raw_parts(kw_data(digits), kw_size(s, digits, 0) as usize).to_vec())
}

fn main() -> Result<(), String> {
    let paths: Vec<CString> = std::env::args().skip(1).filter_map(|path| CString::new(path).ok()).collect();
    let [model, inputs] = <[CString; 2]>::try_from(paths).map_err(|_| "usage: digits MODEL.pt2 INPUTS.safetensors")?;
    let digits = unsafe {
        let s = kw_scope_new();
        let digits = read_digits(s, &model, &inputs);
        kw_scope_free(s);
        digits?
    };
    println!("{}", digits.iter().map(i64::to_string).collect::<Vec<_>>().join(" "));
    Ok(())
}
