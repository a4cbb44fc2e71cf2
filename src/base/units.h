/* Sizes, durations and points in time, as people write them. */
#pragma once

#include <stdint.h>
#include <time.h>

#include "base/error.h"

#define KIB (1ULL << 10)
#define MIB (1ULL << 20)
#define GIB (1ULL << 30)

struct short_text {
	char text[48];
};

/* All of these refuse zero, negative numbers and "unlimited". */
int parse_size(const char *text, uint64_t *bytes, struct error *err);
int parse_duration(const char *text, uint64_t *ms, struct error *err);
int parse_count(const char *text, uint64_t *count, struct error *err);
int parse_thousandths(const char *text, uint64_t *thousandths, struct error *err);
/* A date means the end of that day. With no offset the time is UTC. */
int parse_moment(const char *text, int64_t *epoch_ms, struct error *err);

struct short_text format_size(uint64_t bytes);
struct short_text format_duration(uint64_t ms);
/* For a person, and so rounded: 850ms, 4.2s, 3m05s, 2h10m. */
struct short_text format_elapsed(int64_t ms);
struct short_text format_moment(int64_t epoch_ms);

struct timespec timespec_of(int64_t ms);
int64_t wall_clock_ms(void);
int64_t steady_clock_ms(void); /* keeps counting while the machine is suspended */
