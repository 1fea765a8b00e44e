/* Removing and renaming in the job's view. These behave as unlinkat and renameat2, and keep errno on
 * success. Neither copies any file's contents. */
#ifndef STEPTRACE_REPLAY_ISOLATE_TREE_H
#define STEPTRACE_REPLAY_ISOLATE_TREE_H

int tree_remove(int dirfd, const char *path, int flags);
int tree_rename(int from_dirfd, const char *from_path, int to_dirfd, const char *to_path, unsigned flags);

#endif
