/* The key that signed a report, and its way to the operator's roots (AMD's publication 57230). */
#pragma once

#include <openssl/x509.h>

#include "programs/attest/report.h"

/*
 * Finds that key's entry in the table that a hypervisor gives (the GHCB specification, publication
 * 56421). It leaves *entry empty if there is none.
 */
int table_find(struct slice table, enum signing_key key, struct slice *entry, struct error *err);

/* That key's certificate, out of a table, PEM or DER. All others there are ignored. */
X509 *leaf_find(struct slice certificates, enum signing_key key, struct error *err);
void leaf_free(X509 **leaf);
/* Fails unless AMD's extensions are those of the report's processor, TCB and chip. */
int leaf_check_extensions(const X509 *leaf, const struct snp_report *report, struct error *err);
int leaf_check_signature(const X509 *leaf, const struct snp_report *report, struct error *err);
/* As in Milan-B0, or NULL. */
const char *leaf_product(struct arena *arena, const X509 *leaf);
/* Whose VLEK it is, or NULL. */
const char *leaf_cloud_provider(struct arena *arena, const X509 *leaf);

int roots_add(X509_STORE *roots, struct slice pem, struct error *err);
void roots_free(X509_STORE **roots);
/* On success, *root is the SHA-256 of the root's certificate. */
struct fingerprint {
	uint8_t bytes[32];
};
int roots_check_leaf(X509_STORE *roots, X509 *leaf, time_t now, struct fingerprint *root,
		     struct error *err);
