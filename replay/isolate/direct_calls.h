/* Catches the system calls that Rust's tempfile crate makes without libc.
 *
 * safetensors saves through that crate. It creates ".tmpXXXXXX" with libc's open, which puts the file in the
 * overlay, and then renames it with a system call instruction of its own, which would not find it. A seccomp
 * filter turns renames and unlinks at that library's instructions, and nowhere else, into SIGSYS, whose
 * handler makes them in the job's view. Filters outlive exec, which is why this one must be so narrow. */
#ifndef STEPTRACE_REPLAY_ISOLATE_DIRECT_CALLS_H
#define STEPTRACE_REPLAY_ISOLATE_DIRECT_CALLS_H

/* Called when code at `caller` has created `path` exclusively. Keeps errno. */
void direct_calls_notice(const char *path, const void *caller);

#endif
