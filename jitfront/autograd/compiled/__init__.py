"""What `jitfront.autograd` means in compiled code. The library loads these modules when it looks for their rules."""
