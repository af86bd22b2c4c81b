/*
 * `run --watch`: notices that the policy, or a file that it names, has changed. It polls, since
 * inotify would miss a swap of any symbolic link on the way, and a change made over NFS.
 */
#pragma once

#include "daemon/part.h"

struct file_watch;

/* `changed` is called on the loop, once the files have stopped changing. */
struct file_watch *file_watch_new(struct daemon *daemon, void (*changed)(struct daemon *daemon));
/* After the worker has drained. */
void file_watch_free(struct file_watch *watch);

/* On the background thread, around the reading of a policy. After a refusal, both its files and
 * those of the policy in force are watched. */
void file_watch_begin_reading(struct file_watch *watch);
void file_watch_end_reading(struct file_watch *watch, bool is_refused);
