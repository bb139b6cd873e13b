
chunks*J I‚è?üK½qe±=gX¾¿ÜÒ?~àj?R‘ˆ?{DC=