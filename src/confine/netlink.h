/* Requests to the kernel about a network namespace. Failures are -1 with errno set. */
#pragma once

#include "base/buf.h"

/* A message or an attribute whose length is filled in by its end. */
size_t netlink_begin_message(struct buf *out, int type, int flags, const void *body, size_t len);
void netlink_end_message(struct buf *out, size_t start);
void netlink_add_attribute(struct buf *out, int type, const void *bytes, size_t len);
size_t netlink_begin_nest(struct buf *out, int type);
void netlink_end_nest(struct buf *out, size_t start);
void netlink_add_number(struct buf *out, int type, uint32_t number);
void netlink_add_name(struct buf *out, int type, const char *name);
/* The first answer is the first failure, or the one acknowledgement that was asked for. */
int netlink_transact(int protocol, const struct buf *request);

/* The address has 4 or 16 bytes. */
int netlink_add_address(unsigned device, struct slice address, unsigned prefix_bits);
/* With is_local, every address becomes the namespace's own. */
int netlink_add_default_route(unsigned device, unsigned char family, bool is_local);
