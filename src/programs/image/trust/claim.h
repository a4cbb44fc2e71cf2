/* What a stored signature says, in each of cosign's forms. Nothing here checks who said it. */
#pragma once

#include "rootfs/catalog.h"

#define SIMPLE_TYPE "application/vnd.dev.cosign.simplesigning.v1+json"
#define SIMPLE_NOTE "dev.cosignproject.cosign/signature"
#define BUNDLE_FAMILY "application/vnd.dev.sigstore.bundle"
#define BUNDLE_TYPE BUNDLE_FAMILY ".v0.3+json"
#define PREDICATE_NOTE "dev.sigstore.bundle.predicateType"
#define APPROVAL_PREDICATE "https://sigstore.dev/cosign/sign/v1"

enum claim_form {
	FORM_SIMPLE, /* over a small document that names the digest */
	FORM_DSSE,   /* over an in-toto statement that does */
	FORM_BLOB    /* over the manifest or index itself */
};

struct claim {
	enum claim_form form;
	struct buf signature;
	struct digest covers;  /* of the bytes that were signed */
	struct digest subject; /* of several, one that is the image's if there is one */
	bool is_approval;      /* not some other statement, such as an SBOM */
};

/* The stored forms. signature is base64. */
json_t *record_of_simple(struct slice payload, const char *signature);
json_t *record_of_bundle(json_t *bundle);
void simple_payload(const struct digest *subject, struct buf *payload);

/* False if the record is in no known form. image may be NULL. */
bool claim_read(const json_t *record, const struct image *image, struct claim *claim);
void claim_free(struct claim *claim);
/* Whether the digest is the image's manifest, or an index that lists it. */
bool stands_for(const struct digest *digest, const struct image *image);
