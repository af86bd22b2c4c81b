/* Keeps a meter's rows in meter.db. All of this blocks, and runs on the meter's thread. */
#pragma once

#include "store/database.h"
#include "store/meter_rows.h"

/* Starts with only its `directory` set, and is opened when it is first needed. */
struct meter_file {
    char *directory;
    struct database database;
    bool is_open, is_released;
    int64_t next_purge;
};

struct meter_write {
    struct meter_rows rows;  /* what to add */
    int64_t now;             /* in seconds on the wall clock */
    uint64_t budget;         /* of bytes, past which only listed customers get new rows */
    bool wants_totals;       /* then each row is left with its origin and that origin's counts */
    uint64_t dropped, bytes; /* the answer: units that had no room, and the file's size */
};

/* Adds all of the rows or none. */
int meter_file_write(struct meter_file *file, struct meter_write *write, struct error *err);

int meter_file_read(struct meter_file *file, struct meter_read *read, struct error *err);

/* While it is released, another daemon may open it, and writes go to spools (meter_spool.h). */
void meter_file_release(struct meter_file *file, bool is_released);

void meter_file_close(struct meter_file *file);
