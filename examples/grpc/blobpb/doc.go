// Package blobpb is generated from blobs.proto. It knows nothing of weft.
package blobpb

//go:generate protoc --go_out=. --go_opt=paths=source_relative --go-grpc_out=. --go-grpc_opt=paths=source_relative blobs.proto
