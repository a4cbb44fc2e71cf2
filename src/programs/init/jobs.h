/* The commands and file operations of a long-lived sandbox, each under a subreaper. */
#pragma once

#include <sys/types.h>

#include "wire/message.h"

/* Makes a spare, if it can. */
void jobs_prepare(void);
/* Each of these that returns false has left the sandbox unfit to go on. */
bool jobs_start(struct channel *channel, const struct frame *frame);
void jobs_signal(uint32_t stream, int number);
void jobs_resize(uint32_t stream, uint16_t rows, uint16_t columns);
void jobs_kill(uint32_t stream);
/* Readable when a subreaper has reported; -1 before the first job. */
int jobs_event_fd(void);
void jobs_read_reports(void);
/* For a child of cordon-init that has ended or stopped. */
bool jobs_note_child(pid_t pid, int wait_status, bool has_main_command);
bool jobs_are_done(void);
bool scratch_is_full(void);
